"""Primitives that add many terms, the gathers that they are derivatives of, and `max`.

Each sum takes `tile`: the most terms that it adds one after another.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from crossplace.kernels.graph import Array, Node, Primitive, Shape, make
from crossplace.kernels.primitives.elementwise import as_float
from crossplace.kernels.primitives.shapes import broadcast, reshape

TILE = 256


@dataclass(frozen=True, eq=False)
class Summing(Primitive):
    """Each result is the plain sum of some elements of the first argument."""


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
SHARE_OF_MAX = Primitive("share_of_max", _share_of_max)
MAX = Primitive(
    "max",
    lambda x, axes, first: _max(x, axes),
    (lambda g, y, x, **params: g * make(SHARE_OF_MAX, [x], x.shape, "f", **params),),
)


def reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def reduce_sum(x: Node, axes: tuple[int, ...]) -> Node:
    """The sum over `axes`, which stay with size 1."""
    x, axes = as_float(x), tuple(axis for axis in axes if x.shape[axis] != 1)
    return make(SUM, [x], reduced(x.shape, axes), "f", axes=axes) if axes else x


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo broadcasting."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(reduce_sum(x, tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])), shape)


def reduce_max(x: Node, axes: tuple[int, ...], *, first: bool = False) -> Node:
    return make(MAX, [as_float(x)], reduced(x.shape, axes), "f", axes=axes, first=first) if axes else x


def cumsum(x: Node, axis: int) -> Node:
    return make(CUMSUM, [as_float(x)], x.shape, "f", axis=axis)
