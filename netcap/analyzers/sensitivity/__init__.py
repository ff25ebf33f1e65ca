"""Where the capacity of a network sits, and how steep the network is."""
