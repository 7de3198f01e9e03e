"""Long sums in tiles, as a careful kernel adds them. `tile` is the most terms that are added one after another."""

from __future__ import annotations

import math

import numpy as np

from crossplace.kernels.graph import Array, Shape

TILE = 256


def tiled_sum(x: Array, axes: tuple[int, ...], tile: int = TILE) -> Array:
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


def tiled_cumsum(x: Array, axis: int, tile: int = TILE) -> Array:
    n = x.shape[axis]
    if n <= tile or not x.size:
        return np.cumsum(x, axis)
    x = np.moveaxis(x, axis, -1)
    padded = np.concatenate([x, np.zeros_like(x, shape=(*x.shape[:-1], -n % tile), order="C")], -1)
    tiles = np.cumsum(padded.reshape((*x.shape[:-1], -1, tile)), -1)
    tiles[..., 1:, :] += tiled_cumsum(tiles[..., :-1, -1], x.ndim - 1, tile)[..., None]
    return np.moveaxis(tiles.reshape(padded.shape)[..., :n], -1, axis)


def reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def tiled_matmul(a: Array, b: Array, tile: int = 4 * TILE) -> Array:
    depth = a.shape[-1]
    if depth <= tile:
        return np.matmul(a, b)
    half = -(-depth // tile) // 2 * tile
    return tiled_matmul(a[..., :half], b[..., :half, :], tile) + tiled_matmul(a[..., half:], b[..., half:, :], tile)


def largest_over(x: Array, axes: tuple[int, ...]) -> Array:
    """Take the maximum, which is -inf where there are no elements."""
    if not x.size:
        return np.full_like(x, -np.inf, shape=reduced(x.shape, axes), order="C")
    return x.max(axes, keepdims=True)


def terms_first(x: Array, axes: tuple[int, ...]) -> Array:
    """Make a matrix in which each column holds the terms of one sum, in order."""
    return np.moveaxis(x, axes, tuple(range(len(axes)))).reshape(-1, math.prod(reduced(x.shape, axes)))
