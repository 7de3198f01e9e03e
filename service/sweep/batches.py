"""A sweep's cases in batches, whose references are computed ahead of their turn on the machine's other cores.

Only references leave the process. Places get the same cases in the same order, so no verdict depends on the cores.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import dataclass

from crossplace.kernels.catalogue import is_built_in
from crossplace.kernels.sweep.recipes import Sketch, drawn
from crossplace.service.comparator.explain import Oracle
from crossplace.service.sweep.ahead import References, keep_freed_memory
from crossplace.service.sweep.helpers import helpers
from crossplace.service.sweep.lane import Trial

_BATCH = 2_000_000  # the cost of the cases that are sent to a place at once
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
            helpers.missed(time.perf_counter() - began)


def batches_of(sketches: Iterable[Sketch]) -> Iterator[Batch]:
    keep_freed_memory()
    ahead: deque[Batch] = deque()
    for trials in _grouped(sketches):
        waiting = sum(1 for batch in ahead if batch.references and not batch.references.done())
        wanted = waiting < _EACH * helpers.ready and _built_in(trials)
        ahead.append(Batch(trials, helpers.send([trial.oracle.case for trial in trials]) if wanted else None))
        if len(ahead) > (_EACH + 1) * helpers.ready:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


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
