"""What the pages show of a tensor, worked out once, so that no page reads the tensor itself."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from crossplace.kernels.case import Case
from crossplace.kernels.graph import Array
from crossplace.kernels.rows import Rows
from crossplace.service.comparator.errors import Measure, peak
from crossplace.service.reporting.cells import grouped
from crossplace.service.schemas.report import Number, Result

if TYPE_CHECKING:
    from crossplace.service.check.run import CheckedJob

LEVELS = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0, float(np.finfo(np.float64).max))  # upper ends, in budgets
ULPS = (0.0, 0.5, 1.0, 2.0, 4.0, 16.0, 256.0, 4096.0, 2.0**20)  # upper ends
_SIDE = 64  # blocks along one axis of a heat map
_AXES = 5  # the longest ones are offered
_ELEMENTS = 8
_SAMPLE = 2**20  # elements, past which the histogram is of a sample
_BAND = 2**16
_EXPONENT = 0x7FF << 52  # the bits of a float64 that give the power of two at or below its size


class HeatMap(BaseModel):
    """Each digit is the place in `LEVELS` of the largest error in a block, taken over all the other axes too."""

    axes: list[int]  # down and across; a vector has only the second
    block: list[int]  # elements to a block, along each
    rows: list[str]


class Element(BaseModel):
    index: list[int]
    budget_ratio: Number
    want: int | Number
    budget: Number
    got: dict[str, int | Number]  # by place


class PlaceSummary(BaseModel):
    """These figures are against the reference, whatever the job was judged against."""

    max_relative_error: Number
    heat: list[HeatMap]
    ulps: list[int]  # elements up to each of `ULPS`, then the rest; an even sample stands for a large tensor
    worst: list[Element]
    step: int | None = None  # of a job with steps: this result's worst


class TensorSummary(BaseModel):
    shape: list[int]
    places: dict[str, PlaceSummary]
    # Of a sampled job, the tensor is a sample: these rows along this axis, each run a start and a length.
    axis: int | None = None
    runs: list[tuple[int, int]] = []

    def in_whole(self, index: list[int]) -> list[int]:
        return index if self.axis is None else Rows({"": self.axis}, tuple(self.runs)).in_whole("", index)

    @property
    def sampled(self) -> bool:
        return math.prod(self.shape) > _SAMPLE


Summaries = dict[str, TensorSummary]  # by tensor


def summarise(job: CheckedJob) -> Summaries:
    if job.result.at_steps:
        return _at_own_steps(job)
    found, rows = summaries_of(job.plan.case, job.result.results, job.result.tensors), job.plan.case.rows
    for name, summary in found.items():
        summary.axis, summary.runs = (rows.axes.get(name), list(rows.runs)) if rows else (None, [])
    return found


def _at_own_steps(job: CheckedJob) -> Summaries:
    found: Summaries = {}
    by_name = grouped(job.result.results, lambda result: result.tensor)
    for (step, name), own in grouped(job.result.results, lambda result: (result.step, result.tensor)).items():
        if there := summaries_of(job.plan.case, by_name[name], job.result.at_steps[step, name]).get(name):
            places = found.setdefault(name, TensorSummary(shape=there.shape, places={})).places
            for place in (result.place for result in own if result.place in there.places):
                places[place] = there.places[place].model_copy(update={"step": step})
    return found


def summaries_of(case: Case, judged: list[Result], tensors: Mapping[str, Mapping[str, Array]]) -> Summaries:
    """Summarise each result that has elements, on the places that gave it in the right shape and dtype."""
    found = {}
    for name, results in grouped(judged, lambda result: result.tensor).items():
        want = tensors.get("reference", {}).get(name)
        if want is None or not want.size:
            continue
        dtype = case.dtype_of(name)
        given = {r.place: tensors.get(r.place, {}).get(name) for r in results if r.verdict != "skipped"}
        budget, gradient = tensors["budget"][name], name in case.traced.gradients
        values = {
            place: got
            for place, got in given.items()
            if got is not None and got.shape == want.shape and got.dtype.name == dtype
        }
        with np.errstate(all="ignore"):
            places = {
                r.place: _of(Measure(values[r.place], want, budget, dtype, gradient), values, r)
                for r in results
                if r.place in values
            }
        found[name] = TensorSummary(shape=list(want.shape), places=places)
    return found


def _of(measure: Measure, values: Mapping[str, Array], result: Result) -> PlaceSummary:
    block = [math.ceil(length / _SIDE) for length in measure.want.shape]
    pooled, error = _as_judged(measure, block, result) or _measured(measure, block)
    number = float if measure.dtype.is_float else _whole
    worst = [
        Element(
            index=list(at),
            budget_ratio=ratio,
            want=number(measure.want[at]),
            budget=float(measure.budget[at]),
            got={place: number(got[at]) for place, got in values.items()},
        )
        for at, ratio in _worst(measure, pooled, block)
    ]
    return PlaceSummary(max_relative_error=error, heat=_heat(pooled, block), ulps=_ulps(measure), worst=worst)


def _measured(measure: Measure, block: list[int]) -> tuple[Array, float]:
    """Give the largest ratio in each block, and the largest relative error."""
    if measure.want.size <= _BAND:
        return _blocks(np.asarray(measure.ratios), block), measure.max_relative_error
    figures = [(_blocks(band.ratios, block), band.max_relative_error) for band in _bands(measure, block)]
    return np.concatenate([blocks for blocks, _ in figures]), peak(np.array([error for _, error in figures]))


def _as_judged(measure: Measure, block: list[int], result: Result) -> tuple[Array, float] | None:
    """Give what `_measured` would, in fewer passes. None unless plain arithmetic gives the result's own ratio."""
    if measure.want.size <= _BAND or result.unjudged or result.max_relative_error is None or not measure.dtype.is_float:
        return None

    def largest(band: Measure) -> Array:
        ratios = band.got.astype(np.float64)
        np.divide(np.abs(np.subtract(ratios, band.want, out=ratios), out=ratios), band.budget, out=ratios)
        return _blocks(ratios, block)

    pooled = np.fmax(np.concatenate([largest(band) for band in _bands(measure, block)]), 0.0)  # 0/0 is an exact match
    return (pooled, result.max_relative_error) if math.inf > peak(pooled) == result.budget_ratio else None


def _bands(measure: Measure, block: list[int]) -> Iterator[Measure]:
    """A large tensor goes some rows of blocks at a time, which stay in the cache."""
    rows = block[0] * math.ceil(_BAND * len(measure.want) / measure.want.size / block[0])
    return (_part(measure, (slice(at, at + rows),)) for at in range(0, len(measure.want), rows))


def _part(measure: Measure, at: tuple[slice, ...]) -> Measure:
    budget = np.broadcast_to(measure.budget, measure.want.shape)
    return replace(measure, got=measure.got[at], want=measure.want[at], budget=budget[at])


def _whole(x: Array) -> float:
    """Where two codes are right, the reference lies between them."""
    return int(x) if x.dtype.kind != "f" or x % 1 == 0 else float(x)


def _blocks(ratios: Array, block: list[int]) -> Array:
    """Take the maximum of each block, so that one bad element in a million still shows."""
    for axis, size in enumerate(block):
        if size > 1 and axis < ratios.ndim - 1 and not ratios.shape[axis] % size:  # Here `reduceat` is slow.
            ratios = np.fmax.reduce(ratios.reshape(*ratios.shape[:axis], -1, size, *ratios.shape[axis + 1 :]), axis + 1)
        elif size > 1:
            ratios = np.fmax.reduceat(ratios, range(0, ratios.shape[axis], size), axis)
    return ratios


def _heat(pooled: Array, block: list[int]) -> list[HeatMap]:
    longest = sorted(range(pooled.ndim), key=lambda axis: (-block[axis], -pooled.shape[axis]))[:_AXES]
    long = sorted(axis for axis in longest if pooled.shape[axis] > 1)
    maps = []

    @cache
    def over(axes: tuple[int, ...]) -> Array:
        """The leading axes go first, since that is fastest, and the planes share those steps."""
        return over(axes[:-1]).max(axes[-1], keepdims=True) if axes else pooled

    for axes in [list(pair) for pair in itertools.combinations(long, 2)][::-1] or [long]:
        plane = over(others := tuple(axis for axis in range(pooled.ndim) if axis not in axes)).squeeze(others)
        digits = (np.searchsorted(LEVELS, np.atleast_2d(plane)) + ord("0")).astype(np.uint8)
        rows = [row.tobytes().decode() for row in digits]
        maps.append(HeatMap(axes=axes, block=[block[axis] for axis in axes], rows=rows))
    return maps


def _worst(measure: Measure, pooled: Array, block: list[int]) -> list[tuple[tuple[int, ...], float]]:
    """Give each with its ratio. The k worst lie in the k worst blocks, so the rest of the tensor is not read again."""
    found = _largest(pooled)
    if pooled.shape == measure.want.shape:
        return [(at, float(pooled[at])) for at in found]
    inside = []
    for at in found:
        corner = [i * size for i, size in zip(at, block)]
        window = _part(measure, tuple(slice(start, start + size) for start, size in zip(corner, block))).ratios
        inside += [(tuple(map(operator.add, corner, offset)), float(window[offset])) for offset in _largest(window)]
    return sorted(inside, key=lambda each: (-each[1], each[0]))[:_ELEMENTS]


def _largest(values: Array) -> list[tuple[int, ...]]:
    """Give the largest first. Among equals the earliest comes first, as in a result's `worst`."""
    flat = values.ravel()
    peaks = np.maximum.reduceat(flat, range(0, flat.size, _SIDE**2)) if flat.size > _BAND else flat
    floor = np.partition(peaks, -_ELEMENTS)[-_ELEMENTS] if flat.size > _ELEMENTS else -1.0
    spots = np.concatenate([np.flatnonzero(flat > floor), np.flatnonzero(flat == floor)[:_ELEMENTS]])
    ranked = spots[np.argsort(-flat[spots], kind="stable")[:_ELEMENTS]]
    return [tuple(map(int, np.unravel_index(spot, values.shape))) for spot in ranked]


def _ulps(measure: Measure) -> list[int]:
    size = measure.want.size
    # A stride with no factor in common with the shape visits every row and column.
    stride = next(n for n in itertools.count(size // _BAND if size > _SAMPLE else 1) if math.gcd(n, size) == 1)
    arrays = (np.broadcast_to(x, measure.want.shape) for x in (measure.got, measure.want, measure.budget))
    got, want, budget = (x.flat[::stride] if stride > 1 else x.ravel() for x in arrays)
    runs = (slice(at, at + _BAND // 2) for at in range(0, got.size, _BAND // 2))
    counts = [_ulps_up_to(replace(measure, got=got[run], want=want[run], budget=budget[run])) for run in runs]
    return [more - fewer for fewer, more in itertools.pairwise([0, *map(sum, zip(*counts))])]


def _ulps_up_to(measure: Measure) -> list[int]:
    """Count the elements within each of `ULPS`, and then all."""
    error = measure.error
    if (form := measure.dtype).is_float:
        size = np.fmin(np.fmax(np.abs(measure.want, dtype=np.float64), form.smallest_normal), form.largest)
        error = error / ((size.view(np.int64) & _EXPONENT).view(np.float64) * 2.0 ** (1 - form.bits))
    if measure.unjudged.any():
        error = error[~measure.unjudged]
    return [*(int(np.count_nonzero(error <= end)) for end in ULPS), error.size]
