"""How far a finding reaches, so that accepting it accepts no more than was seen."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from crossplace.service.schemas.job import StrictModel

_LARGER = 10  # times the error that was seen; other cases may give its square
_DEVIATIONS = 3  # by which the share of another set of cases may differ
_CASE_FIELDS = ("inputs", "attrs", "no_grad_set", "output_names", "after")


class Extent(StrictModel):
    """What one run showed of one finding. Whatever is left out is not compared."""

    run: Literal["job", "sweep"]
    results: NonNegativeInt | None = None  # those that it spoils
    of: NonNegativeInt | None = None
    tensors: list[str] | None = None  # of a job
    error: str | None = None  # the exception or the signal
    ratio: NonNegativeFloat | None = None  # the largest error, in budgets
    trigger: str | None = None
    case: str | None = None  # a digest of the job, or of a sweep's smallest

    @property
    def is_total(self) -> bool:
        return bool(self.of) and self.results == self.of

    def excess(self, now: Extent) -> str | None:
        """Say how `now` goes beyond this, or give None if it is the same fault or a part of it."""
        same_cases = (self.run, self.of) == (now.run, now.of)
        if self.error and now.error and _differ(self.error, now.error, in_detail=same_cases):
            return f"the known error is another: {self.error}"
        if self.run != now.run:
            return self._excess_of_job(now) if now.run == "job" else None
        if self.tensors is not None and (others := set(now.tensors or ()) - set(self.tensors)):
            return f"it has spread to {', '.join(sorted(others))}"
        if now.run == "sweep" and self._has_spread(now):
            return f"it has spread from {self.results:,} of {self.of:,} results to {now.results:,} of {now.of:,}"
        if self.ratio and now.ratio and now.ratio > self.ratio * _LARGER ** (1 if same_cases else 2):
            return f"its error has grown from {self.ratio:.3g} to {now.ratio:.3g} budgets"
        if same_cases and self.trigger and now.trigger and not _conditions(self.trigger) <= _conditions(now.trigger):
            return f"the known one shows {self.trigger}"
        return None

    def _excess_of_job(self, job: Extent) -> str | None:
        """Nothing tells whether another job fails for the reason that a sweep's few cases did."""
        if self.of and self.results is not None and 2 * self.results < self.of and job.case != self.case:
            return f"a sweep saw it in only {self.results:,} of {self.of:,} results, and this is not its smallest job"
        return None

    def _has_spread(self, now: Extent) -> bool:
        if not (self.of and now.of and self.results is not None and now.results is not None):
            return False
        if self.of == now.of:
            return now.results > self.results
        share = min(1, (self.results + now.results) / (self.of + now.of))
        deviation = math.sqrt(share * (1 - share) * (1 / self.of + 1 / now.of))
        return now.results / now.of - self.results / self.of > _DEVIATIONS * deviation


def case_digest(job: Mapping[str, Any]) -> str:
    text = json.dumps([job.get(field) for field in _CASE_FIELDS], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def error_in(detail: str) -> str:
    """Give an error's first line, less the place in the source, which any edit moves."""
    return re.sub(r" \([^()]*, line \d+\)$", "", detail.strip().partition("\n")[0])[:200]


def _differ(first: str, second: str, *, in_detail: bool) -> bool:
    """Messages name the shapes of their case, so those of other cases are compared only by their class."""
    if in_detail:
        return _without_numbers(first) != _without_numbers(second)
    return first.partition(":")[0] != second.partition(":")[0]


def _conditions(trigger: str) -> set[str]:
    """Give what a trigger says is necessary. Its examples only describe the smallest case, so they bound nothing."""
    necessary = trigger.partition("for example when ")[0].removeprefix("only when ").removesuffix(", ")
    return {_without_numbers(condition) for condition in necessary.split(" and ") if condition}


def _without_numbers(text: str) -> str:
    return re.sub(r"0x[0-9a-f]+|[-\d.,]*\d[\d., ]*", "#", text).replace("# ", "#")
