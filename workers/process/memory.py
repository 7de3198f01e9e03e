"""Holding a place's process to a limit on resident memory.

A limit on address space would not do: CUDA and JAX reserve terabytes that they never touch.
"""

from __future__ import annotations

import os
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from ctypes import c_int
from typing import Any

import psutil

_PERIOD = 0.05  # seconds between looks
_SHARE = 0.75  # of the machine's memory, unless a limit is given


class MemoryWatch:
    def __init__(self, limit: int | None, *, with_children: bool) -> None:
        self.limit = limit or int(psutil.virtual_memory().total * _SHARE)
        self._with_children, self._due = with_children, 0.0

    def killed_during(self, call: Future[Any], pid: c_int) -> bool:
        """Wait for the call, unless the process passes the limit."""
        while not wait([call], max(0, self._due - time.monotonic())).done and not call.cancelled():
            self._due = time.monotonic() + _PERIOD
            with suppress(psutil.Error):  # the process has not started, or has just ended
                process = psutil.Process(pid.value)
                ours = process.ppid() == os.getpid()  # the id of a dead process may have been reused
                if ours and self._resident(process) > self.limit:
                    process.kill()
                    return True
        return False

    def _resident(self, process: psutil.Process) -> int:
        children = process.children(recursive=True) if self._with_children else []
        return sum(one.memory_info().rss for one in (process, *children))
