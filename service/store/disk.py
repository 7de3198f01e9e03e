"""The room that is left where the service writes."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path


class DiskFull(OSError):
    pass


@dataclass(frozen=True)
class Disk:
    """The last `reserve` bytes are for verdicts, so no new job or tensor takes them."""

    folders: tuple[Path, ...]
    reserve: int

    def free(self) -> int:
        there = (next(path for path in (folder, *folder.parents) if path.exists()) for folder in self.folders)
        return min(shutil.disk_usage(folder).free for folder in there)

    def check_room(self, wanted: int = 0) -> None:
        if (free := self.free()) < self.reserve + wanted:
            raise DiskFull(
                f"the service's disk is full: {free:,} bytes are free, and {self.reserve:,} must stay so "
                "(min_free_disk). Run crossplace prune there, or make room."
            )
