"""Finding, by trial, an axis along which the rows of a case are independent."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from crossplace.kernels.case import Case, Tensor
from crossplace.kernels.dtypes import FLOAT64
from crossplace.kernels.emulate import CAREFUL, evaluate
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.growth import Growth
from crossplace.kernels.random import Fill
from crossplace.kernels.rows import Rows

TRIED, TRIED_AGAIN = 5, ((1, 1), (3, 2))  # rows of a trial, and the runs of them that are computed again alone
LEFT_OUT = [row for row in range(TRIED) if row not in Rows({}, TRIED_AGAIN).indices]
# The rows that are left out are also given each of these. A norm or a largest value may show with nothing milder.
EXTREMES = (math.inf, -math.inf, math.nan)
_MOST = 2**24  # elements in a few rows of a tensor, and in a tensor that goes whole with them
_MOST_ROWS = 24  # that are few
_MOST_TRIALS = 64


def independent_axes(case: Case) -> Iterator[dict[str, int]]:
    """Give each choice of axes, by argument and result. A result that depends on every row has none."""
    shapes = {name: shape for name, shape, _ in case.program.inputs}
    for of_inputs in itertools.islice(candidates(shapes), _MOST_TRIALS):
        axes = _independent(case, of_inputs) or {}
        sizes = (row_size(case.traced.results[name].shape, axes[name]) for name in axes.keys() - case.tensors.keys())
        if axes and max(sizes) * _MOST_ROWS <= _MOST:
            yield axes


def row_size(shape: Shape, axis: int) -> int:
    return math.prod(shape[:axis] + shape[axis + 1 :])


def candidates(shapes: Mapping[str, Shape]) -> Iterator[dict[str, int]]:
    """Give axes of one length, at most one for each input. The largest input's first axis comes first."""
    for lead in sorted(shapes, key=lambda name: -math.prod(shapes[name])):
        for axis, length in enumerate(shapes[lead]):
            options = [
                [axis] if name == lead else [*(at for at, n in enumerate(shape) if n == length), None]
                for name, shape in shapes.items()
            ]
            for chosen in itertools.product(*options) if length > TRIED else ():
                axes = {name: at for name, at in zip(shapes, chosen) if at is not None}
                sizes = (
                    row_size(shape, axes[name]) * _MOST_ROWS if name in axes else math.prod(shape)
                    for name, shape in shapes.items()
                )
                if max(sizes) <= _MOST:
                    yield axes


def _independent(case: Case, of_inputs: dict[str, int]) -> dict[str, int] | None:
    """Find by trial the results whose rows are the same when the other rows are left out. Give every tensor's axis."""
    first = Rows(of_inputs, ((0, TRIED),))
    try:
        few = case.with_tensors(
            {name: dataclasses.replace(x, shape=first.shape(name, x.shape)) for name, x in case.tensors.items()}
        )
        whole, now = case.traced.arguments | case.traced.results, few.traced.arguments | few.traced.results
        if whole.keys() != now.keys():  # Each row has a result of its own.
            return None
        changes = {
            name: [at for at, (a, b) in enumerate(zip(x.shape, now[name].shape)) if a != b] for name, x in whole.items()
        }
        length = next(case.tensors[name].shape[axis] for name, axis in of_inputs.items())
        axes = {
            name: at[0]
            for name, at in changes.items()
            if len(at) == 1 and (whole[name].shape[at[0]], now[name].shape[at[0]]) == (length, TRIED)
        }
        if any(changes[name] and name not in axes for name in case.traced.arguments):
            return None
        if axes.keys().isdisjoint(case.traced.results) or max(node.size for node in few.traced.nodes) > 4 * _MOST:
            return None
        kept = Rows(axes, TRIED_AGAIN)
        few = few.with_tensors(
            {name: _for_a_trial(name, x, Rows(axes, first.runs)) for name, x in case.tensors.items()}
        )
        fewer = few.with_tensors({name: x.sample(name, kept) for name, x in few.tensors.items()})
        if any(node.shape != fewer.tensors[name].shape for name, node in fewer.traced.arguments.items()):
            return None  # A cotangent no longer fits its result.
        alone = evaluate(fewer.traced.results, fewer.arrays().__getitem__, FLOAT64, CAREFUL)
        growth = Growth(TRIED, length)
        results = {name for name in case.traced.results if name in axes and growth.is_grown(now[name], whole[name])}
        for given in itertools.chain([few.arrays()], (_beside(extreme, few, axes) for extreme in EXTREMES)):
            together = evaluate({name: now[name] for name in results}, given.__getitem__, FLOAT64, CAREFUL)
            if not (results := {name for name in results if _is_alike(alone[name], kept.of(name, together[name]))}):
                return None
    except (Refused, IndexError):  # An index may name a row that was left out.
        return None
    return {name: axis for name, axis in axes.items() if name in case.tensors or name in results}


def _is_alike(got: Array, want: Array) -> bool:
    """A sum of another shape differs in its last bits, which count for more where its terms cancel."""
    noise = 1e-12 * np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
    return want.shape == got.shape and bool(np.allclose(got, want, rtol=1e-6, atol=noise, equal_nan=True))


def _beside(extreme: float, few: Case, axes: Mapping[str, int]) -> dict[str, Array]:
    """Give the trial's arrays, with this value in the rows that are left out."""
    arrays = dict(few.arrays())
    for name, x in few.tensors.items():
        if name in axes and x.dtype.is_float:
            arrays[name] = arrays[name].astype(np.float64)
            np.moveaxis(arrays[name], axes[name], 0)[LEFT_OUT] = extreme
    return arrays


def _for_a_trial(name: str, x: Tensor, rows: Rows) -> Tensor:
    """Equal rows would hide that one depends on another."""
    is_constant = x.fill is not None and x.fill.kind == "constant" and x.dtype.is_float and name in rows.axes
    varied = dataclasses.replace(x, fill=Fill("uniform", 0.5, 1), values=None) if is_constant else x
    if varied.values is None:  # Any values will do, and those of scattered places are slow to draw.
        return dataclasses.replace(varied, shape=rows.shape(name, x.shape), fleeting=False)
    return varied.sample(name, rows)
