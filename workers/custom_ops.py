"""Loading custom ops from files that are not places."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from crossplace.kernels import catalogue
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused
from crossplace.kernels.user_files import digest_of
from crossplace.workers.errors import format_exception
from crossplace.workers.frameworks.environment import share_devices


def load_custom_ops(file: Path) -> catalogue.Provider:
    """Load a `--formulas` file, or refuse it."""
    path = str(file.expanduser().resolve())
    share_devices()
    try:
        found = catalogue.ops_of_file(path, digest_of(path))
    except (Exception, SystemExit) as error:
        raise Refused("--formulas", f"cannot load {file}: {format_exception(error)}") from None
    if not found:
        raise Refused("--formulas", f"{file} declares no op with @crossplace.op.")
    return partial(_current_ops, path)


def _current_ops(path: str) -> Iterator[Op]:
    try:
        yield from catalogue.ops_of_file(path, digest_of(path)).values()
    except (Exception, SystemExit):  # a file that is being edited must not take the other ops with it
        return
