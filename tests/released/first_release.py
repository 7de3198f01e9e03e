"""Reading what the first release left in v1."""

import json
import shutil
from pathlib import Path

V1 = Path(__file__).with_name("v1")


def released(name):
    return json.loads((V1 / f"{name}.json").read_text(encoding="utf-8"))


def copy_of(folder, destination):
    """Opening a store migrates it, and a run may write beside its files, so tests work on copies."""
    return shutil.copytree(V1 / folder, destination, dirs_exist_ok=True)


def losses(old, new, at="$"):
    """Where `new` lacks a field of `old`, or has another value for it. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{at}.{key} is gone" for key in old if key not in new]
        return gone + [loss for key in old if key in new for loss in losses(old[key], new[key], f"{at}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [loss for i, pair in enumerate(zip(old, new)) for loss in losses(*pair, f"{at}[{i}]")]
    return [] if old == new else [f"{at} was {old!r}, and is {new!r}"]
