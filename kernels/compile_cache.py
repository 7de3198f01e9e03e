"""Compiled libraries, kept by what they were made from. The cache may be deleted at any time."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached_library(section: str, key: object, compile_to: Callable[[Path], object]) -> Path:
    """Give the library for `key`, whose repr holds all that goes into it. If there is none, `compile_to` makes it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "crossplace", section).absolute()
    library = folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            output = Path(scratch, library.name)
            compile_to(output)
            output.replace(library)  # the rename is atomic, so no other process loads half a library
    return library
