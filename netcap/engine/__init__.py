"""Array work that knows nothing of graphs: arithmetics, runs, matrix products and threads."""
