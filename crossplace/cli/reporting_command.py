"""A command that writes the reports which were asked for, even if its options are refused."""

from __future__ import annotations

from argparse import ArgumentError, ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from crossplace.cli import exits
from crossplace.cli.gate import write_refusal
from crossplace.kernels.errors import Refused


class ReportingCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # the parser uses them up
        try:
            with exits.exit_on_refusal():
                return super().parse_args(ctx, args)
        except typer.Exit as end:  # --help ends so too
            if isinstance(end.__context__, Refused):
                _report(given, str(end.__context__))
            raise
        except Exception as error:
            _report(given, error.format_message() if hasattr(error, "format_message") else exits.explained(error))
            raise


def _report(arguments: list[str], why: str) -> None:
    """The command's own parser has given up, so the files are looked for with one that passes over the rest."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for option in ("--known", "--junit", "--markdown", "--html"):
        parser.add_argument(option, type=Path, nargs="?")
    with suppress(ArgumentError, Refused):
        files = vars(parser.parse_known_args(arguments)[0])
        paths = [path.resolve() for path in files.values() if path]
        if len(set(paths)) == len(paths):
            write_refusal("options", why, files["junit"], files["markdown"], files["html"])
