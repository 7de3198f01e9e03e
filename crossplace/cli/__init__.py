"""The command line."""

import gc
import io
import sys


def main() -> None:
    # A spawned worker imports the script that started its parent, and so this module: keep that free.
    from crossplace.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal in ASCII must not lose a verdict over a ±
    gc.set_threshold(20_000)  # at Python's own pace, a tenth of a sweep goes to looking for cycles in its traces
    app(prog_name="crossplace")
