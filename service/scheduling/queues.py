"""A thread pool in which a task that is stuck holds up only the tasks with the same key."""

from __future__ import annotations

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)

_THREADS = 64


class KeyedThreadPool:
    """The tasks of each key start in order, `width()` at a time, while fewer than `most()` run in all."""

    def __init__(self, width: Callable[[], int], most: Callable[[], int] = lambda: _THREADS) -> None:
        self._width, self._most = width, most
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="run")
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, deque[Callable[[], None]]] = {}
        self._busy: Counter[Hashable] = Counter()
        self._closed = False

    def add(self, key: Hashable, task: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.setdefault(key, deque()).append(task)
            self._start_what_fits()

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for those that have."""
        with self._lock:
            self._closed = True
        self._threads.shutdown()

    def _start_what_fits(self) -> None:
        while not self._closed and self._busy.total() < min(self._most(), _THREADS):
            key = next((key for key in self._waiting if self._busy[key] < self._width()), None)
            if key is None:
                return
            tasks = self._waiting.pop(key)
            self._busy[key] += 1
            self._threads.submit(self._run, key, tasks.popleft())
            if tasks:
                self._waiting[key] = tasks  # at the back, so that the keys take turns

    def _run(self, key: Hashable, task: Callable[[], None]) -> None:
        try:
            task()
        except BaseException:  # whatever it is, the task's place in the queue must be freed
            log.exception("a task failed")
        with self._lock:
            self._busy -= Counter([key])
            self._start_what_fits()
