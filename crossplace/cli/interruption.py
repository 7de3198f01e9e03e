"""Stopping a run on Ctrl-C or SIGTERM in a way that leaves time to report what it found."""

from __future__ import annotations

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from crossplace.cli import exits

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO = 1.0  # seconds in which a second signal is the same request: `timeout` signals a command, then its group


class Interruption:
    """Within the block, a first signal is only noted if the run is `graceful`. Any other raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.graceful, self._signal, self._first = False, 0, 0.0
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def happened(self) -> bool:
        return bool(self._signal)

    def status(self, otherwise: int) -> int:
        return exits.SIGNALLED + self._signal if self._signal else otherwise

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self._signal and time.monotonic() < self._first + _ECHO:
            return
        impatient, self._signal, self._first = self.happened(), number, time.monotonic()
        if impatient or not self.graceful:
            raise KeyboardInterrupt
