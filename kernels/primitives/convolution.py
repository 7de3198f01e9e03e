"""A convolution and its two gradients. Each is a derivative of the others, and each is a product, like matmul.

They are primitives, not an unfold and a matmul, so that patches exist for a few samples at a time and need no budget.
Images are [batch, channels, height, width] and already padded; filters are [O, C/groups, kh, kw].
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from crossplace.kernels.dtypes import FLOAT
from crossplace.kernels.graph import Array, Node, Trait, make
from crossplace.kernels.primitives.matmul import Multiply, product
from crossplace.kernels.primitives.reductions import SUM
from crossplace.kernels.primitives.windows import FOLD, UNFOLD, Window
from crossplace.kernels.summation import tiled_matmul
from crossplace.kernels.threads import Value, products_side_by_side

# Elements in the patches of the samples that are taken together. A GPU pays for each launch.
_ON_CPU, _ON_GPU = 2**20, 2**26


def _by_samples(work: Callable[[slice], Value], x: Array, each: int) -> list[Value]:
    on_cpu = isinstance(x, np.ndarray)
    step = max(1, (_ON_CPU if on_cpu else _ON_GPU) // max(each, 1))
    samples = [slice(start, start + step) for start in range(0, max(len(x), 1), step)]
    return products_side_by_side(work, samples) if on_cpu else [work(some) for some in samples]


def _images(x: Array, w: Array, *shape: int) -> Array:
    """Room for a result of each sample, which each core fills as it goes."""
    return np.empty_like(x, dtype=np.result_type(x.dtype, w.dtype), shape=(len(x), *shape), order="C")


def _patches(x: Array, window: Window, groups: int) -> Array:
    depth = x.shape[1] // groups * math.prod(window.size)
    return UNFOLD.compute(x, window).reshape(len(x), groups, depth, math.prod(window.positions))


def _grouped(y: Array, groups: int) -> Array:
    return y.reshape(len(y), groups, y.shape[1] // groups, math.prod(y.shape[2:]))


def _rows(w: Array, groups: int) -> Array:
    return w.reshape(groups, len(w) // groups, math.prod(w.shape[1:]))


def _taps(window: Window) -> int:
    return math.prod((*window.size, *window.positions))


def _output(x: Array, w: Array, window: Window, groups: int, multiply: Multiply = tiled_matmul) -> Array:
    out = _images(x, w, groups, len(w) // groups, math.prod(window.positions))

    def work(some: slice) -> None:
        out[some] = multiply(_rows(w, groups), _patches(x[some], window, groups))

    _by_samples(work, x, x.shape[1] * _taps(window))
    return out.reshape(len(x), len(w), *window.positions)


def _of_input(y: Array, w: Array, window: Window, groups: int, multiply: Multiply = tiled_matmul) -> Array:
    channels = groups * w.shape[1]
    out = _images(y, w, channels, *window.image)

    def work(some: slice) -> None:
        patches = multiply(_rows(w, groups).swapaxes(-1, -2), _grouped(y[some], groups))
        out[some] = FOLD.compute(patches.reshape(len(patches), channels, *window.size, *window.positions), window)

    _by_samples(work, y, channels * _taps(window))
    return out


def _of_filter(x: Array, y: Array, window: Window, groups: int, multiply: Multiply = tiled_matmul) -> Array:
    shape = (y.shape[1], x.shape[1] // groups, *window.size)

    def work(some: slice) -> Array:
        each = multiply(_grouped(y[some], groups), _patches(x[some], window, groups).swapaxes(-1, -2))
        ones = np.ones_like(each, shape=(1, len(each)))
        return multiply(ones, each.reshape(len(each), math.prod(shape)))

    parts = _by_samples(work, x, max(x.shape[1] * _taps(window), math.prod(shape)))
    return SUM.compute(np.concatenate(parts), (0,)).reshape(shape)


CONVOLVE = product(
    "convolve",
    _output,
    (lambda g, y, x, w, **how: conv_input_grad(g, w, **how), lambda g, y, x, w, **how: conv_filter_grad(x, g, **how)),
    lambda node: math.prod(node.args[1].shape[1:]),
    Trait.CONVOLUTION,
)
CONV_INPUT_GRAD = product(
    "conv_input_grad",
    _of_input,
    (lambda g, x, y, w, **how: convolve(g, w, **how), lambda g, x, y, w, **how: conv_filter_grad(g, y, **how)),
    lambda node: len(node.args[1]) // node.params["groups"] * math.prod(node.args[1].shape[2:]),
    Trait.CONVOLUTION,
)
CONV_FILTER_GRAD = product(
    "conv_filter_grad",
    _of_filter,
    (lambda g, w, x, y, **how: conv_input_grad(y, g, **how), lambda g, w, x, y, **how: convolve(x, g, **how)),
    lambda node: len(node.args[1]) * math.prod(node.args[1].shape[2:]),
    Trait.CONVOLUTION,
)


def convolve(x: Node, w: Node, window: Window, groups: int) -> Node:
    return make(CONVOLVE, [x, w], (len(x), len(w), *window.positions), FLOAT, window=window, groups=groups)


def conv_input_grad(y: Node, w: Node, window: Window, groups: int) -> Node:
    """The transposed convolution."""
    return make(
        CONV_INPUT_GRAD, [y, w], (len(y), groups * w.shape[1], *window.image), FLOAT, window=window, groups=groups
    )


def conv_filter_grad(x: Node, y: Node, window: Window, groups: int) -> Node:
    """The gradient of the filter."""
    return make(
        CONV_FILTER_GRAD, [x, y], (y.shape[1], x.shape[1] // groups, *window.size), FLOAT, window=window, groups=groups
    )
