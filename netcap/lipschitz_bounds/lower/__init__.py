"""A lower bound on the Lipschitz constant: two inputs between which the network is steep."""
