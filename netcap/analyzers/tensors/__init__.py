"""What the stored tensors of a model say, whatever network they belong to: their norms, and how far they moved."""
