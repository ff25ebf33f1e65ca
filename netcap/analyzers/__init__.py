"""From a graph to numbers: measures, bounds, the certificate, and the report that holds them."""
