"""A network as a list of weight matrices, which is how most of the literature measures it."""
