"""Whether a figure is beyond what honest kernels give, decided from as few of their samples as it takes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from crossplace.kernels.graph import Array

# A kernel may arrange the formula otherwise. This lets it make five roundings for each of the formula's own.
ALLOWANCE = 5**0.5
# A sweep has 10⁵ results of up to 10³ figures, so a chance of 10⁻¹⁰ for each is one false alarm in a hundred sweeps.
FALSE_ALARM = 1e-10
# By the number of samples, Student's t for that chance, times √(1 + 1/samples) for a new draw.
DEVIATIONS = {4: 3140.0, 8: 63.1, 16: 16.3, 32: 9.7}
KNOWN_DEVIATIONS = 6.5  # the same for a normal figure whose deviation is known
# By the number of samples, how alike they must be (largest over smallest) to show that no draw is much smaller.
_SPREADS = {4: 1.01, 8: 1.25, 16: 2.0, 32: 4.0}
SHORTFALL = 4  # The ways to work a cause through differ by factors of up to 2, and a kernel may round less than they.

Sample = Callable[[int], Array]  # the figures of the honest kernel of this number


def excess(figures: Array, floors: Array, sample: Sample) -> Array:
    """How many times each figure is the largest of the samples', or 0 where it is within its limit.

    More samples only raise the limit that accepts, so they stop when all are accepted, or one is beyond doubt.
    """
    size, samples = np.abs(figures), []
    over = size > floors
    for count in range(1, max(DEVIATIONS) + 1):
        if not over.any():
            break
        samples.append(sample(count - 1))
        largest = np.abs(samples).max(0)
        over &= size > ALLOWANCE * largest
        if count in DEVIATIONS:
            certain = over & (size > np.abs(np.mean(samples, 0)) + DEVIATIONS[count] * np.std(samples, 0, ddof=1))
            if certain.any():
                return np.where(over, size / largest, 0.0)
    return np.zeros_like(size)


def shortfall(figures: Array, floors: Array, sample: Sample) -> Array:
    """Which figures are far smaller than all the samples give, or of the other sign. Below a floor, none counts."""
    samples = []
    short = np.ones(figures.shape, bool)
    for count in range(1, max(_SPREADS) + 1):
        samples.append(latest := sample(count - 1))
        sign = np.sign(samples[0])
        short &= (latest * sign > floors) & (figures * sign < latest * sign / SHORTFALL)
        if not short.any():
            break
        sizes = np.abs(samples)
        if count in _SPREADS and (certain := short & (sizes.max(0) <= _SPREADS[count] * sizes.min(0))).any():
            return certain
    return np.zeros(figures.shape, bool)
