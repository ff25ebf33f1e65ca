"""The command line. A command imports what it needs when it runs, so that --help is quick."""

from __future__ import annotations

import click

from netcap.cli import analyze, arch, budget, certify, check, compare, explain, lipschitz, rewrite, tensors
from netcap.cli.options import measures_help
from netcap.cli.program import Program, debug_option
from netcap.version import __version__


@click.group(
    cls=Program,
    commands=[
        debug_option(module.command)
        for module in (analyze, arch, budget, certify, check, compare, explain, lipschitz, rewrite, tensors)
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=measures_help()
    + """
\b
Examples:
  netcap analyze model.onnx --p 2 --q 2 --format html > report.html
  netcap compare 'run/*.onnx' --plot run.png
  netcap budget good.onnx --models 'models/*.onnx' > netcap.toml
  netcap check

Exit status: 0 done, 1 a budget is exceeded, 2 could not evaluate.
""",
)
@click.version_option(__version__, message="netcap %(version)s")
@debug_option
def main() -> None:
    """Measure a neural network's capacity from its weights: path norms, group norms, spectral norms, and the
    generalization and Lipschitz bounds that follow. netcap reads ONNX, safetensors and PyTorch files.

    \b
      netcap analyze model.onnx

    In CI, it is a gate that fails when a model's weights or settings changed more than they should.

    \b
      netcap check new/ --reference old/
    """
