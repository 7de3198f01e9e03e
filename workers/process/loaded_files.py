"""The user's own code that a place's process has read, so that an edit to any of it restarts the place."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from crossplace.kernels.file_versions import FileVersion, drop_stale_bytecode, is_users
from crossplace.kernels.user_files import source_of

# Other files are left out, because a kernel may read what it writes itself, such as a log.
_CODE = (".py", ".so", ".dylib", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".ptx", ".cubin", ".cl")
_seen: set[str] = set()
_unreported: list[FileVersion] = []


def start_recording() -> None:
    """Python's audit events name every module, library and source file, however the user's code finds it."""
    sys.addaudithook(_audit)
    for name, module in sys.modules.copy().items():
        if name not in ("__main__", "__mp_main__") and (file := source_of(module)):
            _record(file)
    # Installing or removing any package changes its folder.
    add(FileVersion.of(folder) for folder in site.getsitepackages() if os.path.isdir(folder))


def add(versions: Iterable[FileVersion]) -> None:
    _unreported.extend(versions)


def so_far() -> list[FileVersion]:
    """Give the files that `take` has yet to give. One that is gone already was a temporary file."""
    return [version for version in _unreported if os.path.exists(version.path)]


def take() -> list[FileVersion]:
    found = so_far()
    _unreported.clear()
    return found


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)) or event == "ctypes.dlopen":
        _note(arguments[0])
    elif event == "import":  # only an extension module comes with its file
        _note(arguments[1])


def _note(file: object) -> None:
    if not isinstance(file, str | os.PathLike) or not isinstance(path := os.fspath(file), str):
        return
    if path.endswith(".pyc"):
        with suppress(ValueError):
            if is_users(path := importlib.util.source_from_cache(path)):
                drop_stale_bytecode(path)
    if (path.endswith(_CODE) or ".so." in path) and is_users(path := os.path.abspath(path)):
        _record(path)


def _record(path: str) -> None:
    if path not in _seen and os.path.isfile(path):
        _seen.add(path)  # first, since hashing the file opens it
        with suppress(OSError):
            _unreported.append(FileVersion.of(path))
