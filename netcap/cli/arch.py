from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option
from netcap.errors import NetcapError, concerning

_EXAMPLES = """\b
Example:
  netcap arch model.safetensors > model.toml
  netcap analyze model.safetensors --arch model.toml
"""


@click.command("arch", epilog=_EXAMPLES)
@click.argument("model")
@shared.selection_options
@debug_option
def command(model: str, **flags: Any) -> None:
    """Print a starter architecture file for a checkpoint.

    What the tensors do not decide is "?", for you to fill in.
    """
    from netcap.cli.models import only_match
    from netcap.loaders.locate import is_onnx, locate
    from netcap.loaders.safetensors.starter import starter
    from netcap.options import Options

    options, path = Options.parse(**flags), only_match(model)
    with concerning(path):
        located = locate(Path(path))
        if is_onnx(located):
            raise NetcapError("an ONNX file holds its own graph", "Give it to `netcap analyze` as it is.")
        text = starter(located, options)
    click.echo(text)
