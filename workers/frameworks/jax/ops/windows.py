"""Convolutions and pooling."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from crossplace.kernels.graph import Shape
from crossplace.kernels.ops._windows import pool_sides, sides_of
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def conv2d(
    input: Native, filter: Native, *, strides: Shape, paddings: Shape, dilations: Shape, groups: int, data_format: str
) -> Native:
    numbers = data_format, "OIHW", data_format
    return lax.conv_general_dilated(input, filter, strides, sides_of(paddings), None, dilations, numbers, groups)


def depthwise_conv2d(input: Native, filter: Native, **attrs: Any) -> Native:
    attrs["groups"] = translate.channels_of(input, attrs["data_format"])
    return conv2d(input, filter, **attrs)


def conv2d_transpose(
    input: Native,
    filter: Native,
    *,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    groups: int,
    data_format: str,
    output_padding: Shape,
) -> Native:
    """Run a flipped filter over a dilated input, as `lax.conv_transpose` does. That function has no groups."""
    channels, each, *size = filter.shape
    flipped = jnp.flip(filter, (2, 3)).reshape(groups, channels // groups, each, *size).swapaxes(1, 2)
    sides = [
        (d * (k - 1) - before, d * (k - 1) - after + extra)
        for d, k, (before, after), extra in zip(dilations, size, sides_of(paddings), output_padding)
    ]
    weights, numbers = flipped.reshape(groups * each, channels // groups, *size), (data_format, "OIHW", data_format)
    return lax.conv_general_dilated(input, weights, (1, 1), sides, strides, dilations, numbers, groups)


def max_pool2d(x: Native, **attrs: Any) -> Native:
    return _pooled(x, -math.inf, lax.max, **attrs)


def avg_pool2d(x: Native, *, exclusive: bool, **attrs: Any) -> Native:
    counted = jnp.ones((1, 1, *x.shape[2:]), x.dtype)
    if exclusive:
        return _pooled(x, 0.0, lax.add, **attrs) / _pooled(counted, 0.0, lax.add, **attrs)
    only_if(not attrs["ceil_mode"], "jax has no average that counts some padding and not the rest")
    return _pooled(x, 0.0, lax.add, **attrs) / math.prod(attrs["kernel_size"])


def _pooled(
    x: Native,
    start: float,
    combine: Any,
    *,
    kernel_size: Shape,
    strides: Shape | None,
    paddings: Shape,
    ceil_mode: bool,
) -> Native:
    strides = strides or kernel_size
    sides = pool_sides(x.shape[2:], kernel_size, strides, sides_of(paddings), ceil_mode)
    return lax.reduce_window(x, start, combine, (1, 1, *kernel_size), (1, 1, *strides), ((0, 0), (0, 0), *sides))
