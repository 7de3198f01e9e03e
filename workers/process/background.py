"""Answers that a page may wait for briefly, and must otherwise do without."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Value = TypeVar("Value")
_PATIENCE = 4.0  # seconds, counted from when the work began, so that later requests do not wait again


class Background:
    """Each key has at most one piece of work under way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work: dict[Hashable, tuple[Future[Any], float]] = {}

    def begin(self, key: Hashable, work: Callable[[], Value]) -> Callable[[], Value | None]:
        """Give a function that waits for the result, and gives None if that is late."""
        with self._lock:
            if key not in self._work or self._work[key][0].done():
                self._work[key] = Future(), time.monotonic() + _PATIENCE
                threading.Thread(target=_fill, args=(self._work[key][0], work), daemon=True).start()
            future, deadline = self._work[key]
        return lambda: future.result() if wait([future], max(0, deadline - time.monotonic())).done else None


def _fill(future: Future[Value], work: Callable[[], Value]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
