"""Sending cases to places, and waiting in a way that can be cancelled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

from crossplace.kernels.case import Case
from crossplace.workers.place import Outcome
from crossplace.workers.pool import Places

Value = TypeVar("Value")


class Cancelled(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    pool: Places
    cancelled: Callable[[], bool] = lambda: False

    def gather(self, futures: Sequence[Future[Value]]) -> list[Value]:
        while not self.cancelled():
            if not wait(futures, timeout=0.2).not_done:
                return [future.result() for future in futures]
            if any(future.cancelled() for future in futures):  # the pool is closing
                break
        for future in futures:
            future.cancel()
        raise Cancelled

    def run_all(self, place: str, cases: Sequence[Case]) -> list[Outcome]:
        return self.gather([self.pool.submit(place, case) for case in cases])

    def everywhere(self, places: Sequence[str], case: Case) -> dict[str, Outcome]:
        case.arrays()  # drawn once, not by each place
        outcomes = self.gather([self.pool.submit(place, case) for place in places])
        return {place: self._located(place, case, outcome) for place, outcome in zip(places, outcomes)}

    def _located(self, place: str, case: Case, outcome: Outcome) -> Outcome:
        """A crash takes every order's results with it, so get back those of the orders that do not crash."""
        if outcome.ending != "crash" or not case.program.order:
            return outcome
        below = self.everywhere([place], case.up_to(case.program.order - 1))[place]
        if below.errors:
            return below
        below.ending = outcome.ending
        return below.fail(case.program.order, outcome.errors[0])
