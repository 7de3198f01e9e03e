"""The command line."""

import io
import sys


def main() -> None:
    # A spawned worker imports the script that started its parent, and so this module: keep that free.
    from crossplace.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal in ASCII must not lose a verdict over a ±
    app(prog_name="crossplace")
