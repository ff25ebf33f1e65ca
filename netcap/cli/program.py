"""What surrounds every command: the process's settings, and the one place where a failure becomes status 2."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from typing import Any

import click

from netcap.errors import NetcapError, as_netcap_error

EXCEEDED, FAILED = 1, 2


def _remember_debug(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta["debug"] = True


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_remember_debug, help="Show the traceback of an error."
)


def show_error(error: NetcapError) -> None:
    from netcap.reporters.document import printable

    if click.get_current_context().meta.get("debug"):
        import traceback

        traceback.print_exception(error.__cause__ or error)
    place = f"{error.file}: " if error.file else ""
    lines = [f"netcap: {place}{error.cause.rstrip('.')}.", *(f"  {line}" for line in error.remedy.split("\n") if line)]
    click.echo("\n".join(map(printable, lines)), err=True)


def _prepare_process() -> None:
    # netcap has threads of its own, and those of the BLAS would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and graphs make many objects and few cycles, so collecting often, or at exit, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        _prepare_process()
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            pass
        except BrokenPipeError:
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as cause:
            error = as_netcap_error(cause)
            error.__cause__ = cause
            show_error(error)
        raise click.exceptions.Exit(FAILED)
