from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap tensors model.safetensors --p 2 --q 2
  netcap tensors model.safetensors --spectra
"""


@click.command("tensors", epilog=_EXAMPLES)
@click.argument("model")
@shared.flags_of("tensors")
@click.option("--spectra", is_flag=True, help="Add each matrix's spectral norm, stable rank and alpha.")
@shared.format_option()
def command(model: str, output_format: str, **flags: Any) -> None:
    """List each stored tensor with its (p, q) norm.

    This needs no graph, so it works for any model, transformers too. A row is an entry of the first axis.
    """
    from netcap.cli.output import Output
    from netcap.commands.tensors import tensors
    from netcap.reporters.tensors import TensorsView

    with Output(output_format, "Reading") as output:
        listing = tensors(model, progress=output.progress, **flags)
        output.show(TensorsView(), listing)
        for text in listing.warnings if output_format == "csv" else ():
            output.warning(f"{listing.path}: {text}")
