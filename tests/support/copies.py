"""Compares two models' outputs as a gate does."""

from dataclasses import replace

from netcap.commands.models import report_of
from netcap.comparison.outputs import compare_outputs
from netcap.options import Options


def summary(model, arch="none", **options):
    parsed = Options.parse(arch=arch, **options)
    return report_of(model, replace(parsed, compares_outputs=True, outputs_only=arch == "none")).data


def compared(model, reference, **options):
    return compare_outputs(summary(model, **options), summary(reference, **options), "the reference")


def renamed(model, **names):
    """The same ONNX model with other names for some tensors."""
    graph = model.graph
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in each] for each in (node.input, node.output))
    return model
