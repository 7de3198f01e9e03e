"""What stands in for the reference when an op has no formula."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS
from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.budget.value import finite
from crossplace.kernels.case import Case
from crossplace.kernels.graph import Array
from crossplace.service.comparator.errors import peak
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.outcomes import tensor_of
from crossplace.service.comparator.tensor_figures import Anomaly
from crossplace.workers.place import Outcome

_ROUNDINGS = 4  # the steps are unknown, so each element gets a few roundings of the largest result


class SelfReference(Oracle):
    """The place's own results, with a budget for their rounding, which a numeric gradient needs."""

    def __init__(self, case: Case, outcome: Outcome) -> None:
        super().__init__(case)
        self.expected = {}
        for name, node in case.traced.results.items():
            got = tensor_of(case, name, outcome)
            value = np.zeros(node.shape) if got is None else finite(got.astype(np.float64))
            size = np.abs(value) + peak(np.abs(value))
            self.expected[name] = Expected(value, SIGMAS * _ROUNDINGS * case.dtype.unit * size)

    def anomalies(self, name: str, got: Array) -> list[Anomaly]:
        return []
