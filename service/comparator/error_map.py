"""Where in a tensor its errors lie, and how large they are. The maps of a tensor's blocks join into the tensor's."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from crossplace.kernels.graph import Array, Shape
from crossplace.service.comparator.errors import ErrorStats, Measure, moved, peak, whole_if_it_is
from crossplace.service.schemas.report import Number, Result

ULPS = (0.0, 0.5, 1.0, 2.0, 4.0, 16.0, 256.0, 4096.0, 2.0**20)  # upper ends
MOST_COUNTED = 2**20  # elements, past which the histogram is of a sample
_SIDE = 64  # tiles along one axis
_ELEMENTS = 8
_BAND = 2**16
_EXPONENT = 0x7FF << 52  # the bits of a float64 that give the power of two at or below its size


class Element(BaseModel):
    index: list[int]
    budget_ratio: Number
    want: int | Number
    budget: Number
    got: dict[str, int | Number]  # by place


class ErrorMap(NamedTuple):
    pooled: Array  # the largest ratio to the budget in each tile
    max_relative_error: float
    ulps: list[int]  # elements up to each of `ULPS`, then the rest
    worst: list[Element]


def tile_length(length: int) -> int:
    """Give the elements that are pooled along an axis of this length."""
    return math.ceil(length / _SIDE)


def tile_of(shape: Shape) -> list[int]:
    return list(map(tile_length, shape))


def error_map(measure: Measure, values: Mapping[str, Array], judged: Result | ErrorStats, whole: Shape) -> ErrorMap:
    """`measure` is of a tensor of the shape `whole`, or of some tiles of it. `values` are every place's."""
    tile = tile_of(whole)
    pooled, error = _as_judged(measure, tile, judged) or _measured(measure, tile)
    number = float if measure.dtype.is_float else whole_if_it_is
    worst = [
        Element(
            index=list(at),
            budget_ratio=ratio,
            want=number(measure.want[at]),
            budget=float(measure.budget[at]),
            got={place: number(got[at]) for place, got in values.items()},
        )
        for at, ratio in _worst(measure, pooled, tile)
    ]
    return ErrorMap(pooled, error, _ulps(measure, math.prod(whole)), worst)


def joined_maps(by_start: Mapping[int, ErrorMap], axis: int) -> ErrorMap:
    pooled, errors, ulps, _ = zip(*by_start.values())
    worst = [
        each.model_copy(update={"index": moved(each.index, axis, start)})
        for start, part in by_start.items()
        for each in part.worst
    ]
    worst.sort(key=lambda each: (-each.budget_ratio, each.index))
    return ErrorMap(np.concatenate(pooled, axis), max(errors), list(map(sum, zip(*ulps))), worst[:_ELEMENTS])


def _measured(measure: Measure, tile: list[int]) -> tuple[Array, float]:
    """Give the largest ratio in each tile, and the largest relative error."""
    if measure.want.size <= _BAND:
        return _tiles(np.asarray(measure.ratios), tile), measure.max_relative_error
    figures = [(_tiles(band.ratios, tile), band.max_relative_error) for band in _bands(measure, tile)]
    return np.concatenate([tiles for tiles, _ in figures]), peak(np.array([error for _, error in figures]))


def _as_judged(measure: Measure, tile: list[int], result: Result | ErrorStats) -> tuple[Array, float] | None:
    """Give what `_measured` would, in fewer passes. None unless plain arithmetic gives the result's own ratio."""
    if measure.want.size <= _BAND or result.unjudged or result.max_relative_error is None or not measure.dtype.is_float:
        return None

    def largest(band: Measure) -> Array:
        ratios = band.got.astype(np.float64)
        np.divide(np.abs(np.subtract(ratios, band.want, out=ratios), out=ratios), band.budget, out=ratios)
        return _tiles(ratios, tile)

    pooled = np.fmax(np.concatenate([largest(band) for band in _bands(measure, tile)]), 0.0)  # 0/0 is an exact match
    return (pooled, result.max_relative_error) if math.inf > peak(pooled) == result.budget_ratio else None


def _bands(measure: Measure, tile: list[int]) -> Iterator[Measure]:
    """A large tensor goes some rows of tiles at a time, which stay in the cache."""
    rows = tile[0] * math.ceil(_BAND * len(measure.want) / measure.want.size / tile[0])
    return (_part(measure, (slice(at, at + rows),)) for at in range(0, len(measure.want), rows))


def _part(measure: Measure, at: tuple[slice, ...]) -> Measure:
    budget = np.broadcast_to(measure.budget, measure.want.shape)
    return replace(measure, got=measure.got[at], want=measure.want[at], budget=budget[at])


def _tiles(ratios: Array, tile: list[int]) -> Array:
    """Take the maximum of each tile, so that one bad element in a million still shows."""
    for axis, size in enumerate(tile):
        if size > 1 and axis < ratios.ndim - 1 and not ratios.shape[axis] % size:  # Here `reduceat` is slow.
            ratios = np.fmax.reduce(ratios.reshape(*ratios.shape[:axis], -1, size, *ratios.shape[axis + 1 :]), axis + 1)
        elif size > 1:
            ratios = np.fmax.reduceat(ratios, range(0, ratios.shape[axis], size), axis)
    return ratios


def _worst(measure: Measure, pooled: Array, tile: list[int]) -> list[tuple[tuple[int, ...], float]]:
    """Give each with its ratio. The k worst lie in the k worst tiles, so the rest of the tensor is not read again."""
    found = _largest(pooled)
    if pooled.shape == measure.want.shape:
        return [(at, float(pooled[at])) for at in found]
    inside = []
    for at in found:
        corner = [i * size for i, size in zip(at, tile)]
        window = _part(measure, tuple(slice(start, start + size) for start, size in zip(corner, tile))).ratios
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


def _ulps(measure: Measure, size: int) -> list[int]:
    # A stride with no factor in common with the shape visits every row and column.
    stride = next(n for n in itertools.count(size // _BAND if size > MOST_COUNTED else 1) if math.gcd(n, size) == 1)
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
