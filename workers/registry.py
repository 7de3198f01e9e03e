"""What a place's name, or a `--place` argument, stands for."""

from __future__ import annotations

import importlib
import os
import pkgutil
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import cast

from crossplace.kernels.errors import Refused, unknown
from crossplace.kernels.user_files import digest_of
from crossplace.workers import places
from crossplace.workers.frameworks import installed
from crossplace.workers.native import sources
from crossplace.workers.place import Place, PlaceDescription

DEFAULT_PLACES = ("cpu", "cuda", "xpu")
RESERVED = ("reference", "budget", "numeric")
# The module that opens each kind of kernel file. It has `open_file(path, digest) -> Place`.
FILE_KINDS = {
    ".py": "crossplace.workers.kernel_files.python",
    **dict.fromkeys((*sources.LANGUAGES, ".so", ".dylib"), "crossplace.workers.native.place"),
}


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(found.name for found in pkgutil.iter_modules(places.__path__) if not found.name.startswith("_"))


def _module(base: str) -> ModuleType:
    return importlib.import_module(f"{places.__name__}.{base}")


@dataclass(frozen=True)
class PlaceSpec:
    name: str
    path: str | None = None  # of a kernel file
    python: str | None = None  # another interpreter to run in
    built_in: str | None = None  # the place that it runs, such as torch:cuda

    def version(self) -> str:
        """Give a digest that changes whenever the place must be restarted."""
        if self.path and Path(self.path).suffix.lower() in sources.LANGUAGES:
            return sources.digest(Path(self.path))
        return digest_of(self.path) if self.path else ""

    def open(self, version: str) -> Place:
        """Load the place into this process."""
        if self.path:
            kind = importlib.import_module(FILE_KINDS[Path(self.path).suffix.lower()])
            return cast(Place, kind.open_file(self.path, version))
        base, _, mode = self.name.partition(":")
        return cast(Place, _module(base).open_place(mode))

    def unstarted(self) -> PlaceDescription | None:
        """Describe a framework from its package's metadata, so that a listing need not import it."""
        if self.name not in built_in_names() or not hasattr(_module(self.name), "LACKS"):
            return None
        return installed.unstarted(self.name, _module(self.name).LACKS)


def place_name(text: str, known: list[str]) -> str:
    """Find the place that a request means. A request can name no path, so it can reach only `known`."""
    if exact := next((name for name in known if name.lower() == text.strip().lower()), None):
        return exact
    base, _, mode = text.strip().lower().partition(":")
    if base not in known or base not in built_in_names():
        raise unknown("", "place", text, known)
    modes: str = _module(base).MODES
    if not modes or not re.fullmatch(modes, mode):
        raise Refused("", f"{base} has no mode {mode!r}." + (f" Its modes match: {modes}" if modes else ""))
    return f"{base}:{mode}"


def parse_place(argument: str) -> PlaceSpec:
    """Read a `--place` argument: a name, or the path of a kernel file, which is named after the file.

    `PLACE@PYTHON` runs either in another interpreter, and `NAME=PLACE@PYTHON` names that place.
    """
    path = Path(argument).expanduser()
    if path.suffix.lower() not in FILE_KINDS:
        if "@" in argument:
            return _in_interpreter(argument)
        return PlaceSpec(place_name(argument, list(built_in_names())))
    if not path.is_file():
        raise Refused("", f"there is no kernel file {argument}")
    return PlaceSpec(file_place_name(path), str(path.parent.resolve() / path.name))  # a link keeps its suffix


def _in_interpreter(argument: str) -> PlaceSpec:
    found = re.fullmatch(r"(?:([^=/]+)=)?([^@]+|.+\.\w+)@(.+)", argument, re.DOTALL)
    if not found:
        raise Refused("", f"{argument!r} is not PLACE@PYTHON, such as torch@~/envs/old/bin/python")
    name, place, given = found.groups()
    path = Path(given).expanduser()
    python = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if python is None:
        raise Refused("", f"{given} is neither a Python interpreter nor the folder of an environment")
    path, inner = Path(os.path.abspath(python)), parse_place(place)  # not resolved: an environment's Python is a link
    if name and name.lower() in (*built_in_names(), *RESERVED):
        raise Refused("", f"the name {name!r} is taken: choose another")
    environment = path.name if os.sep not in given and not Path(given).is_dir() else path.parent.parent.name
    return PlaceSpec(name or f"{inner.name}@{environment}", inner.path, str(path), None if inner.path else inner.name)


def file_place_name(path: Path) -> str:
    if path.stem.lower() in (*built_in_names(), *RESERVED):
        raise Refused("", f"{path} would be the place {path.stem!r}, a name that is taken: rename the file")
    return path.stem
