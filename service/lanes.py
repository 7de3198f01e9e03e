"""Threads shared so that work that is stuck holds up only work of its own kind."""

from __future__ import annotations

import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)


class Lanes:
    """Each lane starts its tasks in order, `width` at a time."""

    def __init__(self, width: int, threads: int = 64) -> None:
        self._width = width
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="job")
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, deque[Callable[[], None]]] = defaultdict(deque)
        self._busy: Counter[Hashable] = Counter()
        self._closed = False

    def add(self, lane: Hashable, task: Callable[[], None]) -> None:
        with self._lock:
            self._waiting[lane].append(task)
            if self._busy[lane] < self._width and not self._closed:
                self._busy[lane] += 1
                self._threads.submit(self._drain, lane)

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for those that have."""
        with self._lock:
            self._closed = True
        self._threads.shutdown()

    def _drain(self, lane: Hashable) -> None:
        while task := self._next(lane):
            try:
                task()
            except Exception:
                log.exception("a task failed")

    def _next(self, lane: Hashable) -> Callable[[], None] | None:
        with self._lock:
            if self._waiting[lane] and not self._closed:
                return self._waiting[lane].popleft()
            self._busy[lane] -= 1
            if not self._busy[lane]:
                del self._busy[lane], self._waiting[lane]
            return None
