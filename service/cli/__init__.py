"""The `dejascan` command. Each command imports what it needs, so that `--help` stays quick."""

import gc
import io
import os
import sys
from typing import Annotated, cast

import typer

from dejascan.adapters.errors import UserError

from . import admin, learning, research, run, splits, users, visits

app = typer.Typer(
    help="Finds one scan stored twice, one person under two IDs, and two people under one ID.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (run, visits, splits, research, learning, admin):
    app.add_typer(part.commands)
app.add_typer(users.commands, name="user")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dejascan {version('dejascan')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    os.umask(0o077)
    gc.set_threshold(50_000)  # at the default, collecting takes a third of a large report's time
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if not error.errno:
            raise
        _fail(f"{error.filename or 'A file'}: {error.strerror}.")
    finally:
        gc.freeze()  # collecting the libraries' objects would hold up the exit


def _fail(message: str) -> None:
    from .terminal import printable

    print(f"dejascan: {printable(message)}", file=sys.stderr)
    sys.exit(2)
