"""Sliding windows over images, for convolutions and pooling."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from crossplace.kernels.choices import Choices
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.primitives.windows import Window

Sides = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def sides_of(paddings: Shape) -> Sides:
    if len(paddings) not in (2, 4):
        raise Refused("attrs.paddings", "needs two numbers, or four: top, bottom, left, right")
    top, bottom, left, right = paddings if len(paddings) == 4 else (paddings[0], paddings[0], paddings[1], paddings[1])
    return (top, bottom), (left, right)


def pool_sides(image: Shape, size: Shape, strides: Shape, sides: Sides, ceil_mode: bool) -> Sides:
    """With what `ceil_mode` adds. A last window that would start past the image is dropped."""
    grown = []
    for n, k, stride, (before, after) in zip(image, size, strides, sides):
        extra = -(n + before + after - k) % stride if ceil_mode else 0
        grown.append((before, after + extra if after + extra < k else after))
    return grown[0], grown[1]


def padded(x: Array, sides: Sides, value: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *sides], constant_values=value)


def window_over(image: Shape, sides: Sides, size: Shape, strides: Shape, dilations: Shape = (1, 1)) -> Window:
    window = Window(size, strides, dilations, tuple(n + sum(side) for n, side in zip(image, sides)))
    if min(size) < 1 or min(window.positions) < 1:
        reach = [d * (k - 1) + 1 for k, d in zip(size, dilations)]
        raise Refused("inputs", f"a window of shape {reach} does not fit the padded image, {list(window.image)}")
    return window


class Geometry(NamedTuple):
    image: Shape
    size: Shape
    positions: Shape


def convolution_geometry(c: Choices, *, four_paddings: bool = True) -> Geometry:
    """Strides, paddings and dilations, unequal on the two axes, and an image that they fit."""
    strides = c.attr("strides", [(1, 1), (2, 2), (2, 1), (1, 3), (3, 2)])
    lopsided = [(1, 0, 2, 1), (0, 2, 0, 1)] if four_paddings else []
    sides = sides_of(c.attr("paddings", [(0, 0), (1, 1), (1, 0), (0, 2), (3, 1), *lopsided]))
    dilations = c.attr("dilations", [(1, 1), (2, 2), (2, 1), (1, 3)])
    size = (c.size("the filter's height", 1, 7), c.size("the filter's width", 1, 7))
    spare = (c.size("the height", 1), c.size("the width", 1))
    image = tuple(max(n, d * (k - 1) + n - sum(side)) for n, k, d, side in zip(spare, size, dilations, sides))
    return Geometry(image, size, window_over(image, sides, size, strides, dilations).positions)
