"""What to tell a user whose checkpoint lacks a graph."""

# With their defaults, both exporters fold batch norm and merge equal tensors, and so lose the weights' names.
EXPORT_LINES = """\
    torch.onnx.export(model.eval(), (x,), "graph.onnx",
                      dynamo=True, optimize=False)
or, with the older exporter:
    torch.onnx.export(model.eval(), (x,), "graph.onnx", dynamo=False,
                      do_constant_folding=False,
                      keep_initializers_as_inputs=True)"""

GIVE_A_GRAPH = f"""Export the graph once, and give it with --arch graph.onnx:
{EXPORT_LINES}
Or describe it with --arch FILE.toml; `netcap arch MODEL` prints a starter file."""
