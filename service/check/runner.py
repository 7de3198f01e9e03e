"""Sending cases to places, and waiting in a way that can be cancelled."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

from crossplace.kernels.case import Case
from crossplace.workers.place import Outcome, RunOptions
from crossplace.workers.process.pool import Places

Value = TypeVar("Value")
DEFAULT_OPTIONS = RunOptions()
_BRIEFLY = RunOptions(time_limit=10)  # a hang is not waited out twice


def hand_over() -> None:
    """Let the threads that send cases run now. Else they get the interpreter only 5 ms into whatever comes next."""
    time.sleep(0.0004)


class Cancelled(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    pool: Places
    cancelled: Callable[[], bool] = lambda: False

    def gather(self, futures: Sequence[Future[Value]]) -> list[Value]:
        while not self.cancelled():
            done = not wait(futures, timeout=0.2).not_done
            if any(future.cancelled() for future in futures):  # the pool is closing
                break
            if done:
                return [future.result() for future in futures]
        for future in futures:
            future.cancel()
        raise Cancelled

    def run_all(self, place: str, cases: Sequence[Case], terms: RunOptions = DEFAULT_OPTIONS) -> list[Outcome]:
        """In order and in one process, up to the first case that has an error."""
        return self.gather([self.pool.submit(place, cases, terms)])[0]

    def run_on_places(
        self, places: Sequence[str], case: Case, after: Sequence[Case] = (), meanwhile: Callable[[], object] = tuple
    ) -> dict[str, Outcome]:
        """An error in an earlier call stands for the case's own."""
        for each in (*after, case):
            each.arrays()  # drawn once, not by each place
        futures = [self.pool.submit(place, [*after, case], DEFAULT_OPTIONS) for place in places]
        hand_over()
        meanwhile()
        found = {}
        for place, (*earlier, last) in zip(places, self.gather(futures)):
            if len(earlier) < len(after):
                last = Outcome(ending=last.ending, description=last.description).fail(0, last.errors[min(last.errors)])
            found[place] = last if after else self.isolate_failing_order(place, case, last)
        return found

    def isolate_failing_order(self, place: str, case: Case, outcome: Outcome) -> Outcome:
        """A crash or a hang takes every order's results with it, so get back those of the orders below it."""
        if outcome.ending not in ("crash", "hang"):
            return outcome
        found, terms = outcome, _BRIEFLY if outcome.ending == "hang" else DEFAULT_OPTIONS
        for order in range(case.program.order):
            (below,) = self.run_all(place, [case.up_to(order)], terms)
            if below.errors:
                break
            below.ending = outcome.ending
            found = below.fail(order + 1, outcome.errors[0])
        return found
