"""The error of a tensor in which everything is finite, in one pass. `Measure` gives the same for any tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.dtypes import DType
from crossplace.kernels.fusion.lazy import lazy, realize
from crossplace.kernels.fusion.schedule import fused, pays
from crossplace.kernels.graph import Array
from crossplace.service.comparator.errors import ErrorStats, moved, paddle_scale
from crossplace.service.schemas.report import Worst

_ROW = 4096
_LEAST_ENERGY = 1e-200  # Below this, the squares of the errors may have underflowed.


class Totals(NamedTuple):
    """What a tensor's figures follow from."""

    peaks: Sequence[float]  # as `_elementwise` gives them
    sums: Sequence[float]  # as `_pairs` does
    worst: Worst

    @property
    def stats(self) -> ErrorStats | None:
        """None if anything in the tensor is not finite."""
        (ratio, error, relative, zero_ratio, budget), (error_energy, overlap, energy) = self.peaks, self.sums
        if not math.isfinite(error + budget + error_energy + energy):
            return None
        if (zero_ratio or error) and energy < _LEAST_ENERGY:
            return None
        norm_error, gain = (math.sqrt(error_energy / energy), 1 + overlap / energy) if energy else (0.0, None)
        return ErrorStats(ratio, error, relative, norm_error, gain, 0 < zero_ratio <= 1, self.worst)


def quick_stats(got: Array, expected: Expected, dtype: DType, xp: ModuleType = np) -> ErrorStats | None:
    """None if the tensor is empty or anything in it is not finite. Use it under np.errstate(all="ignore")."""
    return totals_of(got, expected, dtype, xp).stats if got.size else None


def totals_of(got: Array, expected: Expected, dtype: DType, xp: ModuleType = np) -> Totals:
    flat = [x.reshape(-1) for x in (xp.asarray(got.astype(np.float32) if got.dtype.kind == "V" else got), *expected)]
    if pays(got.size, xp):
        rows = _by_row(flat, dtype, xp)
        peaks, sums, start = rows[:-3].max(1).tolist(), rows[-3:].sum(1).tolist(), int(rows[0].argmax()) * _ROW
        at = start + int(next(_elementwise([x[start : start + _ROW] for x in flat], dtype)).argmax())
    else:
        (at, *_), peaks = zip(*map(_peak, _elementwise(flat, dtype)))
        sums = [float(a @ b) for a, b in _pairs(flat)]
    got_at, want_at, budget_at = (float(x[at]) for x in flat)
    index = [int(i) for i in np.unravel_index(at, got.shape)]
    return Totals(peaks, sums, Worst(index=index, got=got_at, want=want_at, budget=budget_at))


def joined_totals(by_start: Mapping[int, Totals], axis: int) -> Totals:
    """Give a tensor's from those of its blocks along an axis."""
    peaks, sums, _ = zip(*by_start.values())
    indices = {start: moved(part.worst.index, axis, start) for start, part in by_start.items()}
    start = min(by_start, key=lambda start: (-by_start[start].peaks[0], indices[start]))
    worst = by_start[start].worst.model_copy(update={"index": indices[start]})
    return Totals(np.max(peaks, 0).tolist(), np.sum(sums, 0).tolist(), worst)


def _peak(x: Array) -> tuple[int, float]:
    """Where the largest is, or a NaN, and its value. On a small array `argmax` costs a fraction of `max`."""
    at = int(x.argmax())
    return at, float(x[at])


def _elementwise(tensors: Iterable[Array], dtype: DType) -> Iterator[Array]:
    got, want, budget = tensors
    error = np.abs(got - want)
    yield np.fmax(error / budget, 0.0)  # 0/0 is an exact match
    yield from (error, error / paddle_scale(want, dtype), np.fmax(np.abs(want) / budget, 0.0), budget)


def _pairs(tensors: Iterable[Array]) -> list[tuple[Array, Array]]:
    """The factors of the dot products that give the norm of the error and the gain."""
    got, want, _ = tensors
    error = got - want
    return [(error, error), (error, want), (want, want)]


def _by_row(flat: list[Array], dtype: DType, xp: ModuleType) -> Any:
    """Each figure's peak, and then each dot product, in each run of _ROW elements."""
    whole = len(flat[0]) // _ROW * _ROW
    parts = [[x[:whole].reshape(-1, _ROW) for x in flat], [x[None, whole:] for x in flat]]

    def reduced(part: list[Array]) -> Any:
        tensors = [lazy(x) for x in part]
        peaks = [x.max(1, keepdims=True) for x in _elementwise(tensors, dtype)]
        return realize([*peaks, *((a * b).sum(1, keepdims=True) for a, b in _pairs(tensors))])

    found = fused(lambda: [reduced(part) for part in parts if part[0].size], xp)
    return xp.concatenate([xp.stack(part)[..., 0] for part in found], 1)
