"""Primitives that add many terms, the gathers that they are derivatives of, and `max`.

Each sum takes `tile`: the most terms that it adds one after another.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossplace.kernels.errors import Refused
from crossplace.kernels.trace.elementwise import as_float, broadcast_shape
from crossplace.kernels.trace.graph import Array, Node, Primitive, Shape, as_node, make
from crossplace.kernels.trace.moves import Move, broadcast, reshape

TILE = 256


@dataclass(frozen=True, eq=False)
class Summing(Primitive):
    """Each result is the plain sum of some elements of the first argument."""


Multiply = Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Product(Primitive):
    """Each result sums up to `depth` products of an element of each argument, by the matrix product `multiply`."""

    depth: Callable[[Node], int] = lambda node: node.args[0].shape[-1]


def depth_of(node: Node) -> int:
    """The multiplications behind each element of a product, or 1."""
    return node.primitive.depth(node) if isinstance(node.primitive, Product) else 1


def _sum(x: Array, axes: tuple[int, ...], tile: int = TILE) -> Array:
    if axes and hasattr(x, "sums_in_tiles"):
        return x.sum(axes, keepdims=True)
    for axis in reversed(axes):
        before = (slice(None),) * axis
        while (n := x.shape[axis]) > tile:
            whole = n // tile * tile
            tiles = x[(*before, slice(whole))].reshape((*x.shape[:axis], n // tile, tile, *x.shape[axis + 1 :]))
            parts = [tiles.sum(axis + 1)]
            if whole < n:
                parts.append(x[(*before, slice(whole, n))].sum(axis, keepdims=True))
            x = np.concatenate(parts, axis)
        x = x.sum(axis, keepdims=True)
    return x


def _cumsum(x: Array, axis: int, tile: int = TILE) -> Array:
    n = x.shape[axis]
    if n <= tile or not x.size:
        return np.cumsum(x, axis)
    x = np.moveaxis(x, axis, -1)
    padded = np.concatenate([x, np.zeros_like(x, shape=(*x.shape[:-1], -n % tile))], -1)
    tiles = np.cumsum(padded.reshape((*x.shape[:-1], -1, tile)), -1)
    tiles[..., 1:, :] += _cumsum(tiles[..., :-1, -1], x.ndim - 1, tile)[..., None]
    return np.moveaxis(tiles.reshape(padded.shape)[..., :n], -1, axis)


def _scatter(x: Array, index: Array, rows: int, tile: int = TILE) -> Array:
    row = x.shape[index.ndim :]
    x, index = x.reshape((index.size, *row)), index.reshape(-1)
    if index.size > tile and int(np.bincount(index).max()) > tile:
        half = index.size // 2
        return _scatter(x[:half], index[:half], rows, tile) + _scatter(x[half:], index[half:], rows, tile)
    out = np.zeros_like(x, shape=(rows, *row), order="C")
    if x.size:
        # ufunc.at is only fast on one axis.
        across = np.cumsum(np.ones_like(index, shape=math.prod(row))) - 1
        np.add.at(out.reshape(-1), (index[:, None] * across.size + across).reshape(-1), x.reshape(-1))
    return out


def tiled_matmul(a: Array, b: Array, tile: int = 4 * TILE) -> Array:
    depth = a.shape[-1]
    if depth <= tile:
        return np.matmul(a, b)
    half = -(-depth // tile) // 2 * tile
    return tiled_matmul(a[..., :half], b[..., :half, :], tile) + tiled_matmul(a[..., half:], b[..., half:, :], tile)


@dataclass(frozen=True)
class Window:
    """A sliding window over the last two axes, which are already padded."""

    size: Shape
    strides: Shape
    dilations: Shape
    image: Shape

    @property
    def positions(self) -> Shape:
        spans = zip(self.image, self.size, self.strides, self.dilations)
        return tuple((n - d * (k - 1) - 1) // s + 1 for n, k, s, d in spans)

    def tap(self, *at: int) -> tuple[Any, ...]:
        spans = zip(at, self.positions, self.strides, self.dilations)
        return (..., *(slice(i * d, i * d + n * s, s) for i, n, s, d in spans))


def _unfold(x: Array, window: Window) -> Array:
    out = np.empty_like(x, shape=(*x.shape[:-2], *window.size, *window.positions), order="C")
    for i, j in np.ndindex(*window.size):
        out[..., i, j, :, :] = x[window.tap(i, j)]
    return out


def _fold(x: Array, window: Window, tile: int = TILE) -> Array:
    out = np.zeros_like(x, shape=(*x.shape[:-4], *window.image), order="C")
    for i, j in np.ndindex(*window.size):
        out[window.tap(i, j)] += x[..., i, j, :, :]
    return out


def _max(x: Array, axes: tuple[int, ...]) -> Array:
    if not x.size:
        return np.full_like(x, -np.inf, shape=reduced(x.shape, axes))
    return x.max(axes, keepdims=True)


def _share_of_max(x: Array, axes: tuple[int, ...], first: bool) -> Array:
    """What each element takes of the maximum's gradient: ties split it evenly, or the first takes all."""
    top = x == _max(x, axes)
    if first:
        return (top & (np.cumsum(top, axes[0]) == 1)).astype(x.dtype)
    return top.astype(x.dtype) / top.sum(axes, keepdims=True).astype(x.dtype)


def _flip(x: Array, axis: int) -> Array:
    return np.flip(x, axis)


SUM = Summing("sum", _sum, (lambda g, y, x, axes: broadcast(g, x.shape),))
CUMSUM = Summing("cumsum", _cumsum, (lambda g, y, x, axis: _flip(cumsum(_flip(g, axis), axis), axis),))
TAKE = Move("take", lambda x, index: x[index], (lambda g, y, x, index: scatter(g, index, len(x)),), copies=True)
SCATTER = Summing("scatter", _scatter, (lambda g, y, x, index, rows: take(g, index),))
UNFOLD = Move("unfold", _unfold, (lambda g, y, x, window: fold(g, window),))
FOLD = Summing("fold", _fold, (lambda g, y, x, window: unfold(g, window),))
MATMUL = Product(
    "matmul",
    lambda a, b, multiply=tiled_matmul: multiply(a, b),
    (lambda g, y, a, b: matmul(g, b.swapaxes(-1, -2)), lambda g, y, a, b: matmul(a.swapaxes(-1, -2), g)),
)
SHARE_OF_MAX = Primitive("share_of_max", _share_of_max)
MAX = Primitive(
    "max",
    lambda x, axes, first: _max(x, axes),
    (lambda g, y, x, **params: g * make(SHARE_OF_MAX, [x], x.shape, "f", **params),),
)


def reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def total(x: Node, axes: tuple[int, ...]) -> Node:
    """The sum over `axes`, which stay with size 1."""
    x, axes = as_float(x), tuple(axis for axis in axes if x.shape[axis] != 1)
    return make(SUM, [x], reduced(x.shape, axes), "f", axes=axes) if axes else x


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo broadcasting."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(total(x, tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])), shape)


def largest(x: Node, axes: tuple[int, ...], *, first: bool = False) -> Node:
    return make(MAX, [as_float(x)], reduced(x.shape, axes), "f", axes=axes, first=first) if axes else x


def cumsum(x: Node, axis: int) -> Node:
    return make(CUMSUM, [as_float(x)], x.shape, "f", axis=axis)


def take(x: Node, index: Array) -> Node:
    """The rows of x at `index`, which must be in range and not negative."""
    index = as_node(index)
    return make(TAKE, [x, index], (*index.shape, *x.shape[1:]), x.kind)


def scatter(x: Node, index: Array, rows: int) -> Node:
    """`rows` rows of zeros, with the rows of x added at `index`."""
    index = as_node(index)
    return make(SCATTER, [x, index], (rows, *x.shape[index.ndim :]), "f", rows=rows)


def unfold(x: Node, window: Window) -> Node:
    """[..., height, width] to [..., tap row, tap column, window row, window column]."""
    return make(UNFOLD, [x], (*x.shape[:-2], *window.size, *window.positions), x.kind, window=window)


def fold(x: Node, window: Window) -> Node:
    return make(FOLD, [x], (*x.shape[:-4], *window.image), "f", window=window)


def matmul(left: Array, right: Array) -> Node:
    a, b = as_float(as_node(left)), as_float(as_node(right))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise Refused("inputs", f"shapes {list(a.shape)} and {list(b.shape)} do not multiply: the inner sizes differ")
    if b.ndim == 1:
        product = matmul(a, reshape(b, (*b.shape, 1)))
        return reshape(product, product.shape[:-1])
    if a.ndim != 2 and b.ndim == 2:  # one large product, whose gradient needs no sum over the batch
        return reshape(matmul(reshape(a, (math.prod(a.shape[:-1]), a.shape[-1])), b), (*a.shape[:-1], b.shape[-1]))
    if a.ndim == 1:
        product = matmul(reshape(a, (1, *a.shape)), b)
        return reshape(product, (*product.shape[:-2], product.shape[-1]))
    batch = broadcast_shape([Node(MATMUL, (), x.shape[:-2], "f", {}) for x in (a, b)])
    return make(MATMUL, [a, b], (*batch, a.shape[-2], b.shape[-1]), "f")
