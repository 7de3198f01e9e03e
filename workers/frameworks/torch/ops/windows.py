"""Convolutions and pooling."""

from __future__ import annotations

from typing import Any

from torch.nn import functional

from crossplace.kernels.graph import Shape
from crossplace.kernels.ops._windows import sides_of
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def conv2d(
    input: Native, filter: Native, *, strides: Shape, paddings: Shape, dilations: Shape, groups: int, data_format: str
) -> Native:
    x = _channels_first(input, data_format)
    if not translate.is_even(paddings):
        rows, columns = sides_of(paddings)
        x, paddings = functional.pad(x, (*columns, *rows)), (0, 0)
    out = functional.conv2d(x, filter, None, strides, translate.leading(paddings), dilations, groups)
    return _in_format(out, data_format)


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
    x, even = _channels_first(input, data_format), translate.is_even(paddings)
    padding = translate.leading(paddings) if even else 0
    out = functional.conv_transpose2d(x, filter, None, strides, padding, output_padding, groups, dilations)
    if not even:
        (top, bottom), (left, right) = sides_of(paddings)
        out = out[..., top : out.shape[2] - bottom, left : out.shape[3] - right]
    return _in_format(out, data_format)


def max_pool2d(x: Native, *, kernel_size: Shape, strides: Shape | None, paddings: Shape, ceil_mode: bool) -> Native:
    padding = _pool_padding(kernel_size, paddings)
    return functional.max_pool2d(x, kernel_size, strides or kernel_size, padding, ceil_mode=ceil_mode)


def avg_pool2d(
    x: Native, *, kernel_size: Shape, strides: Shape | None, paddings: Shape, ceil_mode: bool, exclusive: bool
) -> Native:
    padding = _pool_padding(kernel_size, paddings)
    return functional.avg_pool2d(x, kernel_size, strides or kernel_size, padding, ceil_mode, not exclusive)


def _pool_padding(size: Shape, paddings: Shape) -> list[int]:
    padding = translate.leading(paddings)
    fits = translate.is_even(paddings) and all(2 * n <= k for n, k in zip(padding, size))
    only_if(fits, "torch pools pad both sides alike, by at most half a window")
    return padding


def _channels_first(image: Native, data_format: str) -> Native:
    return image if data_format == "NCHW" else image.movedim(-1, 1)


def _in_format(image: Native, data_format: str) -> Native:
    return image if data_format == "NCHW" else image.movedim(1, -1)
