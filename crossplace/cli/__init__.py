"""The command line."""

import gc
import io
import sys
import threading


def main() -> None:
    # A spawned worker imports the script that started its parent, and so this module: keep that free.
    from crossplace.cli import exits
    from crossplace.workers.system import check_system

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal in ASCII must not lose a verdict over a ±
    gc.set_threshold(20_000)  # at Python's own pace, a tenth of a sweep goes to looking for cycles in its traces
    threading.excepthook = lambda failure: exits.complain(exits.explained(failure.exc_value or failure.exc_type()))
    try:
        check_system()
        from crossplace.cli.app import app

        app(prog_name="crossplace")
    except Exception as error:
        exits.complain(exits.explained(error))
        sys.exit(exits.REFUSED)
