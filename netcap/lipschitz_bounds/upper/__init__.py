"""A proved upper bound on the Lipschitz constant from ℓ2 to ℓ2. Constants and norms are natural logarithms."""
