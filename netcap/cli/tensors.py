from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option
from netcap.errors import concerning

_EXAMPLES = """\b
Example:
  netcap tensors model.safetensors --p 2 --q 2
"""


@click.command("tensors", epilog=_EXAMPLES)
@click.argument("model")
@shared.exponent_options
@shared.selection_options
@shared.format_option()
@debug_option
def command(model: str, output_format: str, **flags: Any) -> None:
    """List each stored tensor with its (p, q) norm.

    This needs no graph, so it works for any model, transformers too. A row is an entry of the first axis.
    """
    from netcap.analyzers.tensors import describe_tensors
    from netcap.cli.models import only_match
    from netcap.cli.output import Output
    from netcap.loaders import stored_tensors
    from netcap.options import Options
    from netcap.reporters import pages, records

    options, path = Options.parse(**flags), only_match(model)
    with Output(output_format, "Reading") as output:
        with concerning(path):
            listing = describe_tensors(path, *stored_tensors(path, options), options, output.progress)
        if output_format == "json":
            output.lines(records.json_lines([listing]))
        elif output_format == "csv":
            output.lines(records.tensor_csv(listing.tensors))
        else:
            output.blocks(pages.tensors(listing))
