"""The group of all commands, which turns every failure into a message and status 2."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from netcap.cli import process
from netcap.errors import NetcapError, as_netcap_error
from netcap.reporters.document import inert, printable

EXCEEDED, FAILED = 1, 2


def _remember_debug(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta["debug"] = True


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_remember_debug, help="Show the traceback of an error."
)


def show_error(error: NetcapError) -> None:
    if click.get_current_context().meta.get("debug"):
        import traceback

        click.echo(inert("".join(traceback.format_exception(error.__cause__ or error))), err=True, nl=False)
    place = f"{error.file}: " if error.file else ""
    lines = [f"netcap: {place}{error.cause.rstrip('.')}.", *(f"  {line}" for line in error.remedy.split("\n") if line)]
    click.echo(inert("\n".join(map(printable, lines))), err=True)


class Program(click.Group):
    def main(  # type: ignore[override]
        self, args: Sequence[str] | None = None, prog_name: str | None = None, **settings: Any
    ) -> NoReturn:
        # netcap expands patterns itself, in natural order, and --ignore takes one that names no file.
        settings |= {"standalone_mode": False, "windows_expand_args": False}
        owns_process, status = args is None, FAILED
        # When not even a message can be written, the status alone tells of the failure.
        with process.cleanup_on_termination(), suppress(Exception, KeyboardInterrupt):
            process.prepare()
            if owns_process:
                process.pin_exit_status(FAILED)
            try:
                status = super().main(args, prog_name, **settings) or 0
            except click.ClickException as error:
                # It may quote an argument, such as a file's name that the shell filled in.
                error.show(message := io.StringIO())
                click.echo(inert(message.getvalue()), err=True, nl=False)
            except SystemExit as end:
                # click exits by itself after shell completion, and with 1 on a closed pipe.
                status = FAILED if end.code else 0
        if not process.flush_streams():
            status = FAILED
        if owns_process:
            with suppress(ImportError, MemoryError):
                process.pin_exit_status(status)
        sys.exit(status)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            if sys.stdout is None:
                raise NetcapError("standard output is closed", f"To discard the result, send it to {os.devnull}.")
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, BrokenPipeError):
            pass
        except Exception as cause:
            error = as_netcap_error(cause)
            error.__cause__ = cause
            show_error(error)
        raise click.exceptions.Exit(FAILED)
