"""Loading a user's Python file, once for each version of its content."""

from __future__ import annotations

import hashlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType


def digest_of(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@cache
def load_file(path: str, digest: str) -> ModuleType:
    """Run the file as a module that can import its neighbours. No bytecode is kept: it can outlive a quick edit."""
    file = Path(path)
    module = ModuleType(f"crossplace_file_{digest[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(file.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
