"""The figures of a tensor in which everything is finite, in one pass. `Measure` gives the same for any tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.dtypes import DType
from crossplace.kernels.fusion.lazy import lazy, realize
from crossplace.kernels.fusion.schedule import fused, pays
from crossplace.kernels.graph import Array
from crossplace.service.comparator.errors import paddle_scale
from crossplace.service.schemas.report import Worst

_ROW = 4096


class ErrorStats(NamedTuple):
    budget_ratio: float
    max_absolute_error: float
    max_relative_error: float
    blind: bool
    worst: Worst


def figures(got: Array, expected: Expected, dtype: DType, xp: ModuleType = np) -> ErrorStats | None:
    """None if the tensor is empty or anything in it is not finite. Use it under np.errstate(all="ignore")."""
    if not got.size:
        return None
    flat = [x.reshape(-1) for x in (xp.asarray(got.astype(np.float32) if got.dtype.kind == "V" else got), *expected)]
    if pays(got.size, xp):
        rows = _by_row(flat, dtype, xp)
        peaks, start = rows.max(1).tolist(), int(rows[0].argmax()) * _ROW
        at = start + int(next(_elementwise([x[start : start + _ROW] for x in flat], dtype)).argmax())
    else:
        (at, *_), peaks = zip(*map(_peak, _elementwise(flat, dtype)))
    ratio, error, relative, zero_ratio, budget = peaks
    if not math.isfinite(error + budget):
        return None
    got_at, want_at, budget_at = (float(x[at]) for x in flat)
    index = [int(i) for i in np.unravel_index(at, got.shape)]
    worst = Worst(index=index, got=got_at, want=want_at, budget=budget_at)
    return ErrorStats(ratio, error, relative, 0 < zero_ratio <= 1, worst)


def _peak(x: Array) -> tuple[int, float]:
    """Where the largest is, or a NaN, and its value. On a small array `argmax` costs a fraction of `max`."""
    at = int(x.argmax())
    return at, float(x[at])


def _elementwise(tensors: Iterable[Array], dtype: DType) -> Iterator[Array]:
    got, want, budget = tensors
    error = np.abs(got - want)
    yield np.fmax(error / budget, 0.0)  # 0/0 is an exact match
    yield from (error, error / paddle_scale(want, dtype), np.fmax(np.abs(want) / budget, 0.0), budget)


def _by_row(flat: list[Array], dtype: DType, xp: ModuleType) -> Any:
    """Each figure's peak in each run of _ROW elements."""
    whole = len(flat[0]) // _ROW * _ROW
    parts = [[x[:whole].reshape(-1, _ROW) for x in flat], [x[None, whole:] for x in flat]]

    def peaks() -> list[list[Array]]:
        found = (_elementwise(map(lazy, part), dtype) for part in parts if part[0].size)
        return [realize([x.max(1, keepdims=True) for x in arrays]) for arrays in found]

    return xp.concatenate([xp.stack(part)[..., 0] for part in fused(peaks, xp)], 1)
