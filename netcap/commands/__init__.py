"""Each command as a Python function with a typed result. Nothing here prints or exits."""
