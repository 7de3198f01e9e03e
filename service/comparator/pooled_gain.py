"""A gain that no one case can show, as in a loss that is a single number, but that many cases show together."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from crossplace.kernels.budget.precision import strict
from crossplace.kernels.dtypes import DType
from crossplace.service.comparator.diagnosis import percent
from crossplace.service.comparator.limits import FALSE_ALARM
from crossplace.service.comparator.tensor_figures import FLOOR


class Bias(NamedTuple):
    gain: float  # the median
    beyond: int  # the cases that lean that way by more than rounding can
    cases: int

    def is_typical(self, gain: float) -> bool:
        return abs(gain - self.gain) <= abs(self.gain - 1) / 4

    def __str__(self) -> str:
        how = f"too {'large' if self.gain > 1 else 'small'} in {self.beyond} of {self.cases} cases"
        return f"no one case fails, but it is {how}, typically by {percent(abs(self.gain - 1))}"


def bias(gains: Sequence[float], dtype: DType, order: int) -> Bias | None:
    """A sign test of whether the median gain is beyond rounding. It assumes nothing of the cases' sizes or spreads.

    Each derivative may bring out one more rounded constant. In wider types, a library's last bits may lean any way.
    """
    if not strict(dtype).narrow:
        return None
    floor, cases = (FLOOR + order) * dtype.unit, len(gains)
    beyond = max(sum(sign * (gain - 1) > floor for gain in gains) for sign in (1, -1))
    if 2 * beyond <= cases or 2 * sum(math.comb(cases, k) for k in range(beyond, cases + 1)) / 2**cases > FALSE_ALARM:
        return None
    return Bias(statistics.median(gains), beyond, cases)
