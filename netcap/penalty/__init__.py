"""The path norm of a live module as a penalty: netcap's graph, evaluated by PyTorch so that it has a gradient."""
