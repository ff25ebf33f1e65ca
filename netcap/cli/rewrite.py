from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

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
@click.option("-o", "target", type=shared.FILE, metavar="OUT.onnx", required=True, help="The file to write.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option("--c", metavar="C", help="For normalized: the norm of each hidden layer. Default: 1.")
@click.option("--hidden-layers", type=int, metavar="K", help="For deep: the number of hidden layers.")
@shared.flags_of("rewrite")
@shared.format_option()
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
    from netcap.cli.output import Output
    from netcap.commands.rewrite import Request, rewrite_to_file
    from netcap.options import Options
    from netcap.reporters.rewrite import RewriteView

    options = Options.parse(**flags)
    request = Request.parse(form, options.p, options.q, c, hidden_layers)
    with Output(output_format, "Rewriting") as output:
        result = rewrite_to_file(model, request, target, force, options, output.progress)
        output.warn_beside_csv(result.before)
        output.show(RewriteView(), result)
