"""Unfolding an image into its sliding windows, and adding those back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from crossplace.kernels.budget.rules.moves import Moved
from crossplace.kernels.budget.rules.reductions import Summed
from crossplace.kernels.dtypes import FLOAT
from crossplace.kernels.graph import Array, Node, Shape, make
from crossplace.kernels.primitives.reductions import summing
from crossplace.kernels.primitives.shapes import Move
from crossplace.kernels.summation import TILE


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


UNFOLD = Move("unfold", _unfold, (lambda g, y, x, window: fold(g, window),), Moved(copies=True))


FOLD = summing("fold", _fold, lambda g, y, x, window: unfold(g, window), Summed())


def unfold(x: Node, window: Window) -> Node:
    """[..., height, width] to [..., tap row, tap column, window row, window column]."""
    return make(UNFOLD, [x], (*x.shape[:-2], *window.size, *window.positions), x.element_type, window=window)


def fold(x: Node, window: Window) -> Node:
    return make(FOLD, [x], (*x.shape[:-4], *window.image), FLOAT, window=window)
