"""What a place's name, or a `--place` argument, stands for."""

from __future__ import annotations

import importlib
import pkgutil
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import cast

from crossplace.kernels.errors import Refused, unknown
from crossplace.kernels.user_files import digest_of
from crossplace.workers import places
from crossplace.workers.native import sources
from crossplace.workers.place import Place

DEFAULT_PLACES = ("cpu", "cuda", "xpu")
RESERVED = ("reference", "budget", "numeric")
# The module that opens each kind of kernel file. It has `open_file(path, digest) -> Place`.
FILE_KINDS = {
    ".py": "crossplace.workers.kernel_file",
    **dict.fromkeys((*sources.LANGUAGES, ".so", ".dylib"), "crossplace.workers.native.place"),
}


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(found.name for found in pkgutil.iter_modules(places.__path__))


def _module(base: str) -> ModuleType:
    return importlib.import_module(f"{places.__name__}.{base}")


@dataclass(frozen=True)
class Address:
    name: str
    path: str | None = None  # of a kernel file

    def version(self) -> str:
        """Changes when the place must be started afresh."""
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


def place_name(text: str, known: list[str]) -> str:
    """The place that a request means. A request can name no path: `known` is all that it can reach."""
    if exact := next((name for name in known if name.lower() == text.strip().lower()), None):
        return exact
    base, _, mode = text.strip().lower().partition(":")
    if base not in known or base not in built_in_names():
        raise unknown("", "place", text, known)
    modes: str = _module(base).MODES
    if not modes or not re.fullmatch(modes, mode):
        raise Refused("", f"{base} has no mode {mode!r}." + (f" Its modes match: {modes}" if modes else ""))
    return f"{base}:{mode}"


def address_of(argument: str) -> Address:
    """Read a `--place` argument: a name, or the path of a kernel file, which is named after the file."""
    path = Path(argument).expanduser()
    if path.suffix.lower() not in FILE_KINDS:
        return Address(place_name(argument, list(built_in_names())))
    if not path.is_file():
        raise Refused("", f"there is no kernel file {argument}")
    return Address(file_place_name(path), str(path.parent.resolve() / path.name))  # a link keeps its suffix


def file_place_name(path: Path) -> str:
    if path.stem.lower() in (*built_in_names(), *RESERVED):
        raise Refused("", f"{path} would be the place {path.stem!r}, a name that is taken: rename the file")
    return path.stem
