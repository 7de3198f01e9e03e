"""Holding a place's process to a limit on resident memory.

A limit on address space would not do: CUDA and JAX reserve terabytes that they never touch.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_SHARE = 0.75  # of the machine's memory, unless a limit is given


@cache
def default_memory_limit() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # only a container with a limit has a number there
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(total * _SHARE)


class MemoryWatch:
    def __init__(self, limit: int | None, *, with_children: bool) -> None:
        self.limit, self._with_children = limit or default_memory_limit(), with_children

    def kill_if_over(self, pid: int) -> bool:
        with suppress(psutil.Error):  # the process has not started, or has just ended
            process = psutil.Process(pid)
            ours = process.ppid() == os.getpid()  # the id of a dead process may have been reused
            if ours and self._resident(process) > self.limit:
                process.kill()
                return True
        return False

    def _resident(self, process: psutil.Process) -> int:
        children = process.children(recursive=True) if self._with_children else []
        return sum(one.memory_info().rss for one in (process, *children))
