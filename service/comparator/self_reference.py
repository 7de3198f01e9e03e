"""What stands in for the reference when an op has no formula."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS
from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.budget.value import finite
from crossplace.kernels.case import Case
from crossplace.service.comparator.errors import Measure, peak
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.verdicts import Judge
from crossplace.workers.place import Outcome

_ROUNDINGS = 4  # the steps are unknown, so each element gets a few roundings of the largest result


class SelfReference(Oracle):
    """The place's own results, with a budget for their rounding, which a numeric gradient needs."""

    def __init__(self, case: Case, outcome: Outcome) -> None:
        super().__init__(case)
        self.expected = {}
        for name, node in case.traced.results.items():
            got = Judge(self).tensor_of(name, outcome)
            value = np.zeros(node.shape) if got is None else finite(got.astype(np.float64))
            size = np.abs(value) + peak(np.abs(value))
            self.expected[name] = Expected(value, SIGMAS * _ROUNDINGS * case.dtype.unit * size)

    def explain(self, name: str, missed: Measure, favoured: Collection[str] = ()) -> None:
        return None
