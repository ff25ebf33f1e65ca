"""What a model predicts: which output names the class, and how well it does on examples."""
