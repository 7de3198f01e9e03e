"""Noticing that a PyTorch backend ran an operator on the CPU. Some do so unasked, and only warn of it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from crossplace.workers.frameworks.standard_error import overheard

_WARNING = re.compile(r"fall back to run on the CPU|fallback from \w+ to CPU")
_OPERATOR = re.compile(r"operator '(\w+::\w+)")


class FallbackWatch:
    """A backend may warn only once of each operator, so later calls of those are looked for with the profiler."""

    def __init__(self, device: str) -> None:
        self._device, self._lacking = device, set[str]()
        torch.set_warn_always(True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        # A warning comes through Python or straight from C++, depending on the backend and the thread.
        with overheard(self._heard), self._recording_warnings(), self._profiling():
            yield

    @contextmanager
    def _recording_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                yield
            finally:
                self._heard("\n".join(str(warning.message) for warning in caught))

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        if not self._lacking:
            yield
            return
        with torch.autograd.profiler.profile() as profile:
            yield
        if called := self._lacking.intersection(event.name for event in profile.function_events):
            self._refuse(min(called))

    def _heard(self, text: str) -> None:
        if lines := [line for line in text.splitlines() if _WARNING.search(line)]:
            operators = [found[1] for line in lines if (found := _OPERATOR.search(line))]
            self._lacking.update(operators)
            self._refuse(operators[0] if operators else "an operator")

    def _refuse(self, operator: str) -> None:
        raise NotImplementedError(f"torch has no {self._device} kernel for {operator}, and ran it on the CPU")
