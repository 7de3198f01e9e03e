"""What the pages show of a tensor, worked out once, so that no page reads the tensor itself."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from crossplace.kernels.case import Case
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.rows import Rows
from crossplace.service.comparator.error_map import MOST_COUNTED, Element, ErrorMap, error_map, tile_of
from crossplace.service.comparator.errors import Measure
from crossplace.service.reporting.cells import grouped
from crossplace.service.schemas.report import Number, Result

if TYPE_CHECKING:
    from crossplace.service.check.run import CheckedJob

LEVELS = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0, float(np.finfo(np.float64).max))  # upper ends, in budgets
_AXES = 5  # the longest ones are offered


class HeatMap(BaseModel):
    """Each digit is the place in `LEVELS` of the largest error in a block, taken over all the other axes too."""

    axes: list[int]  # down and across; a vector has only the second
    block: list[int]  # elements to a block, along each
    rows: list[str]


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
        return math.prod(self.shape) > MOST_COUNTED


Summaries = dict[str, TensorSummary]  # by tensor


def summarise(job: CheckedJob) -> Summaries:
    if job.result.at_steps:
        return _at_own_steps(job)
    if maps := job.result.maps:
        return {name: _summary(maps[name], job.plan.case.traced.results[name].shape) for name in maps}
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
            maps = {
                r.place: error_map(Measure(values[r.place], want, budget, dtype, gradient), values, r, want.shape)
                for r in results
                if r.place in values
            }
        found[name] = _summary(maps, want.shape)
    return found


def _summary(maps: Mapping[str, ErrorMap], shape: Shape) -> TensorSummary:
    places = {
        place: PlaceSummary(max_relative_error=error, heat=_heat(pooled, tile_of(shape)), ulps=ulps, worst=worst)
        for place, (pooled, error, ulps, worst) in maps.items()
    }
    return TensorSummary(shape=list(shape), places=places)


def _heat(pooled: Array, block: list[int]) -> list[HeatMap]:
    longest = sorted(range(pooled.ndim), key=lambda axis: (-block[axis], -pooled.shape[axis]))[:_AXES]
    long = sorted(axis for axis in longest if pooled.shape[axis] > 1)
    maps, levels = [], _levels(pooled)

    @cache
    def over(axes: tuple[int, ...]) -> Array:
        """The leading axes go first, since that is fastest, and the planes share those steps."""
        return over(axes[:-1]).max(axes[-1], keepdims=True) if axes else levels

    for axes in [list(pair) for pair in itertools.combinations(long, 2)][::-1] or [long]:
        plane = over(others := tuple(axis for axis in range(pooled.ndim) if axis not in axes)).squeeze(others)
        digits = np.atleast_2d(plane + np.uint8(ord("0")))
        rows = [row.tobytes().decode() for row in digits]
        maps.append(HeatMap(axes=axes, block=[block[axis] for axis in axes], rows=rows))
    return maps


def _levels(ratios: Array) -> Array:
    """Give each one's place in `LEVELS`. Most tensors reach only the first few, so this beats a search."""
    levels = np.zeros(ratios.shape, np.uint8)
    for end in LEVELS[: np.searchsorted(LEVELS, ratios.max())]:
        levels += ratios > end
    return levels
