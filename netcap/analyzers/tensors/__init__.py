"""The norms and sketches of the tensors that a model stores, whatever network they belong to."""
