"""A sweep's cases in batches, whose references are computed ahead of their turn on the machine's other cores.

Only references leave the process. Places get the same cases in the same order, so no verdict depends on the cores.
"""

from __future__ import annotations

import multiprocessing
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.catalogue import is_built_in
from crossplace.kernels.generate.case_spec import TracedCase, drawn
from crossplace.kernels.threads import cores
from crossplace.service.comparator import device
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.sweep.place_run import Trial
from crossplace.service.sweep.reference_worker import References, keep_freed_memory, references, start

_BATCH = 2_000_000  # the total cost of the cases that are sent to a place at once
_EACH = 2  # batches that a process may have waiting


@dataclass(frozen=True)
class Batch:
    trials: list[Trial]
    references: Future[References] | None

    def prepare(self) -> None:
        """Give each trial its reference. What no other process has computed is computed here."""
        if self.references:
            with suppress(BrokenExecutor):
                for trial, expected in zip(self.trials, self.references.result()):
                    trial.oracle.adopt(expected)
        began = time.perf_counter()
        for trial in self.trials:
            trial.oracle.prepare()
        if _built_in(self.trials):
            reference_pool.missed(time.perf_counter() - began)


def batches_of(traced_cases: Iterable[TracedCase]) -> Iterator[Batch]:
    keep_freed_memory()
    ahead: deque[Batch] = deque()
    for trials in _grouped(traced_cases):
        waiting = sum(1 for batch in ahead if batch.references and not batch.references.done())
        wanted = waiting < _EACH * reference_pool.ready and _built_in(trials)
        ahead.append(Batch(trials, reference_pool.send([trial.oracle.case for trial in trials]) if wanted else None))
        if len(ahead) > (_EACH + 1) * reference_pool.ready:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _built_in(trials: list[Trial]) -> bool:
    """A custom op stays here: its file may load a whole framework."""
    return all(is_built_in(trial.traced_case.spec.op.name) for trial in trials)


def _grouped(traced_cases: Iterable[TracedCase]) -> Iterator[list[Trial]]:
    """The first batch is one case, which measures the place's speed and pays for whatever it compiles."""
    trials: list[Trial] = []
    cost = _BATCH
    for traced_case, case in drawn(traced_cases):
        trials.append(Trial(traced_case, Oracle(case)))
        cost += traced_case.cost
        if cost >= _BATCH:
            yield trials
            trials, cost = [], 0
    if trials:
        yield trials


_MOST = 4  # more would wait for cases to be drawn


_WORTH_STARTING = 0.3  # seconds spent on references; a sweep that needs less would end before a process is up


class ReferencePool:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._processes: ProcessPoolExecutor | None = None
        self._started: Future[References] = Future()
        self._count, self._spent = 0, 0.0

    @property
    def ready(self) -> int:
        """The number of processes that can take work now."""
        return self._count if self._started.done() else 0

    def missed(self, seconds: float) -> None:
        """Count the time that the processes would have saved, and start them once it is enough."""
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
        """Stop the processes. They start again when they are next worth it."""
        with self._lock:
            if self._processes:
                self._processes.shutdown()
            self._processes, self._count, self._spent = None, 0, 0.0


reference_pool = ReferencePool()
