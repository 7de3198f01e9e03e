"""Loading a user's Python file, once for each version of it and of the user's modules that it imports."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from crossplace.kernels.file_versions import FileVersion, drop_stale_bytecode, is_users
from crossplace.kernels.file_versions import digest_of as digest_of

_lock = threading.RLock()
_loaded: dict[tuple[str, str], ModuleType] = {}
_imported: dict[str, FileVersion] = {}  # the user's modules that those files imported, by name


def load_file(path: str, digest: str) -> ModuleType:
    """Run the file as a module whose neighbours come first, as in a script. No bytecode is kept of it."""
    if (module := _loaded.get((path, digest))) and not _edited_modules():
        return module
    with _lock:
        if edited := _edited_modules():
            _forget_edited(edited)
        if (path, digest) not in _loaded:
            _loaded[path, digest] = _execute(path, digest)
        return _loaded[path, digest]


def put_neighbours_first(path: str) -> str:
    """Let the modules beside a file win over installed ones. Gives the entry that it adds to `sys.path`."""
    file = Path(path)
    entry = os.path.join(file.parent, ".")
    sys.path_importer_cache[entry] = _Neighbours(file)
    sys.path.insert(0, entry)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    return entry


class _Neighbours:
    """Finds modules beside a file. They hide neither Python's own, nor a library that the file is named after."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def find_spec(self, name: str, target: ModuleType | None = None, /) -> ModuleSpec | None:
        if name == self._file.stem or name in sys.stdlib_module_names:
            return None
        found = PathFinder.find_spec(name, [str(self._file.parent)])
        if found and found.loader is None:  # Python copies the folders of a namespace package, so they must be a list.
            found.submodule_search_locations = [str(self._file.parent / name)]
        return found


def _execute(path: str, digest: str) -> ModuleType:
    module = ModuleType(f"crossplace_file_{digest[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    _forget_namesakes(Path(path))
    before, entry = set(sys.modules), put_neighbours_first(path)
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    finally:
        with suppress(ValueError):  # the file may have rewritten the path
            sys.path.remove(entry)
        for name in set(sys.modules) - before:
            if file := source_of(sys.modules.get(name)):
                with suppress(OSError):
                    _imported[name] = FileVersion.of(file)
    return module


def source_of(module: object) -> str | None:
    """Give the source file of a module that is the user's own."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") and os.path.isabs(file) and is_users(file) else None


def _package(name: str) -> str:
    return name.partition(".")[0]


def _edited_modules() -> list[str]:
    return [name for name, version in _imported.copy().items() if not version.is_current()]


def _forget_edited(edited: list[str]) -> None:
    """Any neighbour may hold names from an edited module, so all of them are imported again."""
    folders = tuple(os.path.dirname(path) + os.sep for path, _ in _loaded)
    neighbours = [name for name, version in _imported.items() if version.path.startswith(folders)]
    _forget(set(map(_package, (*edited, *neighbours))))
    _loaded.clear()


def _forget_namesakes(file: Path) -> None:
    """Two files in different folders may each have a neighbour of the same name."""
    elsewhere = {_package(name) for name, old in _imported.items() if file.parent not in Path(old.path).parents}
    _forget({name for name in elsewhere if _Neighbours(file).find_spec(name)})


def _forget(packages: set[str]) -> None:
    for name in [name for name in _imported if _package(name) in packages]:
        drop_stale_bytecode(_imported.pop(name).path)
        sys.modules.pop(name, None)
    for package in packages:
        sys.modules.pop(package, None)  # a namespace package has no file, but holds on to its modules
    importlib.invalidate_caches()
