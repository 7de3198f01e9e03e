"""Pooling over NCHW images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from crossplace.kernels.choices import Choices
from crossplace.kernels.declare import Attrs, op
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape, as_node
from crossplace.kernels.ops._common import Paddings, Pair, expect_rank
from crossplace.kernels.ops._windows import Sides, padded, pool_sides, sides_of, window_over
from crossplace.kernels.primitives.reductions import reduce_max
from crossplace.kernels.primitives.windows import Window, unfold
from crossplace.kernels.values import INFINITE_MASKS, LOGITS, WITH_NAN


def _windows(x: Array, size: Shape, strides: Shape, sides: Sides, ceil_mode: bool, fill: float) -> tuple[Array, Window]:
    """[batch, channels, taps, rows, columns]."""
    expect_rank("x", x, 4, 4)
    if any(max(side) >= k for side, k in zip(sides, size)) or not math.prod(x.shape[2:]):
        raise Refused("attrs.paddings", f"must be below kernel_size {list(size)}, or a window holds no pixel")
    grown = pool_sides(x.shape[2:], size, strides, sides, ceil_mode)
    window = window_over(x.shape[2:], grown, size, strides)
    image = padded(x, grown, fill)
    taps = image if window.size == window.image else unfold(image, window)  # unfolding takes a pass for each tap
    return taps.reshape(*x.shape[:2], math.prod(size), *window.positions), window


def _cases(c: Choices, families: Sequence[str] = LOGITS) -> None:
    if c.flag("the window is the whole image"):
        image = c.attrs["kernel_size"] = (c.size("the height", 1), c.size("the width", 1))
        c.floats("x", (c.size("the batch"), c.size("the number of channels", 1), *image), families)
        return
    size = c.attrs["kernel_size"] = (c.size("the window's height", 1, 9), c.size("the window's width", 1, 9))
    c.attr("strides", [None, (1, 1), (2, 2), (2, 1), (1, 3)])
    paddings = c.choose("attr", "paddings", [(0, 0), (1, 1), (1, 0), (0, 2), (1, 0, 0, 1)])
    c.attrs["paddings"] = tuple(min(n, size[2 * i // len(paddings)] // 2) for i, n in enumerate(paddings))
    if c.attr("ceil_mode", (False, True)) or any(c.attrs["paddings"]):
        # A window of only -inf ties with its padding, and libraries differ on whether a pixel then gets the gradient.
        families = [name for name in families if name not in INFINITE_MASKS]
    image = (size[0] - 1 + c.size("the height", 1), size[1] - 1 + c.size("the width", 1))
    c.floats("x", (c.size("the batch"), c.size("the number of channels", 1), *image), families)


def _average_cases(c: Choices) -> None:
    c.attr("exclusive", (True, False))
    _cases(c, WITH_NAN)


def _strides(shapes: Sequence[Shape], attrs: Attrs) -> Attrs:
    return {"strides": attrs["strides"] or attrs["kernel_size"]}


_POOL = {
    "renames": {"ksize": "kernel_size"},
    "example": {"x": (2, 3, 6, 7)},
    "example_attrs": {"kernel_size": [2, 3]},
    "implied": _strides,
}


@op(cases=_cases, **_POOL)
def max_pool2d(
    x: Array, *, kernel_size: Pair, strides: Pair | None = None, paddings: Paddings = (0, 0), ceil_mode: bool = False
) -> Array:
    """The maximum of each window; of ties, the first takes the gradient. Strides default to the kernel size."""
    taps, _ = _windows(x, kernel_size, strides or kernel_size, sides_of(paddings), ceil_mode, -np.inf)
    return reduce_max(taps, (2,), first=True)[:, :, 0]


@op(cases=_average_cases, **_POOL)
def avg_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    strides: Pair | None = None,
    paddings: Paddings = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
) -> Array:
    """The mean of each window. Padding counts unless `exclusive`; what `ceil_mode` adds never does."""
    sides = sides_of(paddings)
    taps, window = _windows(x, kernel_size, strides or kernel_size, sides, ceil_mode, 0)
    counts = []
    for n, k, stride, count, (before, after) in zip(x.shape[2:], kernel_size, window.strides, window.positions, sides):
        starts = np.arange(count) * stride - before
        low, high = (0, n) if exclusive else (-before, n + after)
        counts.append(as_node(np.minimum(starts + k, high) - np.maximum(starts, low)))
    return taps.sum(2) / (counts[0][:, None] * counts[1])
