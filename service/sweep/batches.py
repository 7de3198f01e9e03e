"""A sweep's cases in batches, whose references are computed ahead of their turn on the machine's other cores.

Only references leave the process. Places get the same cases in the same order, so no verdict depends on the cores.
"""

from __future__ import annotations

import multiprocessing
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossplace.kernels.catalogue import is_built_in
from crossplace.kernels.sweep.recipes import Sketch, drawn
from crossplace.kernels.threads import cores
from crossplace.service.comparator import device
from crossplace.service.comparator.explain import Oracle
from crossplace.service.sweep.ahead import References, keep_freed_memory, references, start
from crossplace.service.sweep.lane import Trial

_BATCH = 2_000_000  # the cost of the cases that are sent to a place at once
_MOST_PROCESSES = 4  # more would wait for cases to be drawn
_WORTH_STARTING = 0.3  # seconds spent on references; a sweep that needs less would end before a process is up
_EACH = 2  # batches that a process may have waiting


@dataclass(frozen=True)
class Batch:
    trials: list[Trial]
    references: Future[References] | None


class Batches:
    def __init__(self) -> None:
        self._count = min(cores() - 1, _MOST_PROCESSES) if device.xp is np else 0
        self._processes: ProcessPoolExecutor | None = None
        self._started: Future[References] = Future()
        self._spent = 0.0
        keep_freed_memory()

    def of(self, sketches: Iterable[Sketch]) -> Iterator[Batch]:
        ahead: deque[Batch] = deque()
        for trials in _grouped(sketches):
            waiting = sum(1 for batch in ahead if batch.references and not batch.references.done())
            ahead.append(Batch(trials, self._send(trials) if waiting < _EACH * self._count else None))
            if not self._started.done() or len(ahead) > (_EACH + 1) * self._count:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()

    def prepare(self, batch: Batch) -> None:
        """Give each trial its reference. What no other process has computed is computed here."""
        if batch.references:
            with suppress(BrokenExecutor):
                for trial, expected in zip(batch.trials, batch.references.result()):
                    trial.oracle.adopt(expected)
        began = time.perf_counter()
        for trial in batch.trials:
            trial.oracle.prepare()
        if _built_in(batch.trials):
            self._spent += time.perf_counter() - began
        if self._count and not self._processes and self._spent > _WORTH_STARTING:
            self._processes = ProcessPoolExecutor(self._count, multiprocessing.get_context("spawn"), start)
            self._started = self._processes.submit(references, [])

    def _send(self, trials: list[Trial]) -> Future[References] | None:
        if self._processes and self._started.done() and _built_in(trials):
            with suppress(BrokenExecutor):
                return self._processes.submit(references, [trial.oracle.case for trial in trials])
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._processes:
            self._processes.shutdown(wait=False, cancel_futures=True)


def _built_in(trials: list[Trial]) -> bool:
    """A custom op stays here: its file may load a whole framework."""
    return all(is_built_in(trial.sketch.recipe.op.name) for trial in trials)


def _grouped(sketches: Iterable[Sketch]) -> Iterator[list[Trial]]:
    """The first is one case, which sets the place's pace and pays for whatever it compiles."""
    trials: list[Trial] = []
    cost = _BATCH
    for sketch, case in drawn(sketches):
        trials.append(Trial(sketch, Oracle(case)))
        cost += sketch.cost
        if cost >= _BATCH:
            yield trials
            trials, cost = [], 0
    if trials:
        yield trials
