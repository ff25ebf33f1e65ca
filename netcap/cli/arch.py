from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Example:
  netcap arch model.safetensors > model.toml
  netcap analyze model.safetensors --arch model.toml
"""


@click.command("arch", epilog=_EXAMPLES)
@click.argument("model")
@shared.flags_of("arch")
def command(model: str, **flags: Any) -> None:
    """Print a starter architecture file for a checkpoint.

    What the tensors do not decide is "?", for you to fill in.
    """
    from netcap.commands.arch import arch
    from netcap.options import Options
    from netcap.reporters.document import inert

    click.echo(inert(arch(model, Options.parse(**flags))))
