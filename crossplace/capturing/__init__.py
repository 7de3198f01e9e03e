"""Recording a PyTorch model's calls as jobs. Only `capture` itself imports PyTorch."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from crossplace.kernels.errors import Refused

SUMMARY = "summary.txt"


@dataclass
class Captured:
    """Calls are counted only if they do floating-point arithmetic, and each time that they run."""

    mapped: int = 0
    unmapped: Counter[str] = field(default_factory=Counter)  # by PyTorch's name
    jobs: list[Path] = field(default_factory=list)  # filled in when the block ends

    @property
    def share(self) -> float:
        return self.mapped / max(self.mapped + self.unmapped.total(), 1)

    def __str__(self) -> str:
        calls = f"{self.mapped:,} of {self.mapped + self.unmapped.total():,} arithmetic calls mapped ({self.share:.1%})"
        rest = ", ".join(f"{name} ×{count:,}" for name, count in self.unmapped.most_common())
        return f"{len(self.jobs):,} jobs; {calls}" + (f"; not mapped: {rest}" if rest else "")


@contextmanager
def capture(folder: str | os.PathLike[str]) -> Iterator[Captured]:
    """Write a job into a new or empty folder for each distinct call of a catalogue op in this block.

    A call whose result gets a gradient inside the block is checked at order 1, with that gradient as its cotangent.
    """
    from crossplace.capturing.recorder import Recorder

    path = Path(folder).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        taken = any(path.iterdir())
    except OSError as error:
        raise Refused("folder", f"cannot use {folder}: {error.strerror}.") from None
    if taken:
        raise Refused("folder", f"{folder} is not empty: give a new folder, so that two captures do not mix.")
    captured = Captured()
    try:
        with Recorder(path, captured).recording():
            yield captured
    finally:
        if any(path.iterdir()) or captured.unmapped:
            (path / SUMMARY).write_text(f"{captured}\n", "utf-8")
