"""The processes that compute references on the machine's other cores. All sweeps share them, and they stay warm."""

from __future__ import annotations

import multiprocessing
import threading
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.threads import cores
from crossplace.service.comparator import device
from crossplace.service.sweep.ahead import References, references, start

_MOST = 4  # more would wait for cases to be drawn
_WORTH_STARTING = 0.3  # seconds spent on references; a sweep that needs less would end before a process is up


class Helpers:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._processes: ProcessPoolExecutor | None = None
        self._started: Future[References] = Future()
        self._count, self._spent = 0, 0.0

    @property
    def ready(self) -> int:
        """How many can take work now."""
        return self._count if self._started.done() else 0

    def missed(self, seconds: float) -> None:
        """Count time that they would have saved, and start them once it is enough."""
        with self._lock:
            self._spent += seconds
            count = min(cores() - 1, _MOST) if device.xp is np else 0
            if count and not self._processes and self._spent > _WORTH_STARTING:
                self._processes = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), start)
                self._count, self._started = count, self._processes.submit(references, [])

    def send(self, cases: list[Case]) -> Future[References] | None:
        with self._lock:
            try:
                return self._processes.submit(references, cases) if self._processes else None
            except BrokenExecutor:
                self.close()
                return None

    def close(self) -> None:
        """They start again when they are next missed."""
        with self._lock:
            if self._processes:
                self._processes.shutdown()
            self._processes, self._count, self._spent = None, 0, 0.0


helpers = Helpers()
