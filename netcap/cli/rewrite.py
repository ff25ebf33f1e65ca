from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option
from netcap.errors import NetcapError, concerning

_FORMS = """\b
Forms:
  layered     no skips, and only ReLU in the hidden layers
  unit        each hidden unit has p-norm 1, bias included
  balanced    a chain, rescaled to the least mu at (p, q)
  tree        a chain in which each hidden unit has one consumer
  normalized  a chain whose hidden layers have (p, q) norm --c, bias included
  deep        a network of depth 2 as --hidden-layers narrow layers

\b
Example:
  netcap rewrite model.onnx --to balanced -o balanced.onnx
"""


@click.command("rewrite", epilog=_FORMS)
@click.argument("model")
@click.option("--to", "form", metavar="FORM", required=True, help="One of the forms below.")
@click.option(
    "-o", "--output", "target", type=shared.FILE, metavar="OUT.onnx", required=True, help="The file to write."
)
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option("--c", metavar="C", help="For normalized: the norm of each hidden layer. Default: 1.")
@click.option("--hidden-layers", type=int, metavar="K", help="For deep: the number of hidden layers.")
@shared.model_options
@shared.input_options
@shared.samples_option
@shared.format_option()
@debug_option
def command(
    model: str,
    form: str,
    target: Path,
    force: bool,
    c: str | None,
    hidden_layers: int | None,
    output_format: str,
    **flags: Any,
) -> None:
    """Write the same function in a normal form.

    The network must be dense, with ReLU and linear units. Nothing is written unless the result agrees with the
    original on seeded inputs.
    """
    from netcap.analyzers.analysis import analyze_model
    from netcap.cli.models import only_match
    from netcap.cli.output import Output
    from netcap.files import write_whole
    from netcap.loaders import load
    from netcap.options import Options
    from netcap.report import RewriteReport
    from netcap.reporters import pages, records
    from netcap.rewrites import Request, rewrite_model
    from netcap.rewrites.verify import PROBES

    options, path = Options.parse(**flags), only_match(model)
    request = Request.parse(form, options.p, options.q, c, hidden_layers)
    with Output(output_format, "Rewriting") as output:
        with concerning(path):
            original = load(path, options)
            _check_target(target, tuple(file.path for file in original.files), force)
            before = analyze_model(path, original, options)
            rewritten = rewrite_model(original, request, output.progress)
            after = analyze_model(str(target), rewritten.model, options)
        write_whole(target, rewritten.proto.SerializeToString())
        notes = (*original.all_notes, *rewritten.notes)
        result = RewriteReport(form, str(target), before, after, rewritten.largest_difference, PROBES, notes)
        if output_format == "json":
            output.lines(records.json_lines([result]))
        elif output_format == "csv":
            output.lines(records.report_csv(output.watched([before, after])))
        else:
            output.blocks(pages.rewrite(result))


def _check_target(target: Path, inputs: tuple[Path, ...], force: bool) -> None:
    if target.exists() and any(map(target.samefile, inputs)):
        raise NetcapError("this file is an input, which is never overwritten", "Choose another -o.", str(target))
    if target.exists() and not target.is_file():
        raise NetcapError("this is no regular file", "Give -o a file's name.", str(target))
    if os.path.lexists(target) and not force:
        raise NetcapError("the file exists", "Give --force to replace it.", str(target))
    if target.name.lower().endswith((".gz", ".safetensors")):
        raise NetcapError("the result is a plain ONNX file", "End the name in .onnx.", str(target))
