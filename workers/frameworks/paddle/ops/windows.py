"""Convolutions and pooling."""

from __future__ import annotations

import math
from typing import Any

import paddle
from paddle.nn import functional

from crossplace.kernels.ops._windows import sides_of
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def conv2d(input: Native, filter: Native, **attrs: Any) -> Native:
    return functional.conv2d(input, filter, **_renamed(attrs))


def depthwise_conv2d(input: Native, filter: Native, **attrs: Any) -> Native:
    attrs["groups"] = translate.channels_of(input, attrs["data_format"])
    return conv2d(input, filter, **attrs)


def conv2d_transpose(input: Native, filter: Native, **attrs: Any) -> Native:
    fits = all(extra < stride for extra, stride in zip(attrs["output_padding"], attrs["strides"]))
    only_if(fits, "paddle's output_padding is below the stride")
    return functional.conv2d_transpose(input, filter, **_renamed(attrs))


def deformable_conv(input: Native, offset: Native, mask: Native, filter: Native, **attrs: Any) -> Native:
    only_if(translate.is_even(attrs["paddings"]), "paddle's deformable_conv pads both sides alike")
    even = filter.shape[0] % attrs["deformable_groups"] == 0
    only_if(even, "paddle's deformable_conv needs a number of filters that deformable_groups divides")
    attrs["paddings"] = tuple(translate.leading(attrs["paddings"]))
    return paddle.vision.ops.deform_conv2d(input, offset, filter, mask=mask, **_renamed(attrs))


def max_pool2d(x: Native, **attrs: Any) -> Native:
    return functional.max_pool2d(x, **_pool_terms(x, attrs))


def avg_pool2d(x: Native, **attrs: Any) -> Native:
    return functional.avg_pool2d(x, **_pool_terms(x, attrs))


def _pool_terms(x: Native, attrs: dict[str, Any]) -> dict[str, Any]:
    size = attrs["kernel_size"]
    for n, k, stride, (before, after) in zip(x.shape[2:], size, attrs["strides"] or size, sides_of(attrs["paddings"])):
        last = math.ceil((n + before + after - k) / stride) * stride
        only_if(not attrs["ceil_mode"] or last < before + n, "paddle's ceil_mode keeps a window that holds no pixel")
    return _renamed(attrs)


_SINGULAR = {"strides": "stride", "paddings": "padding", "dilations": "dilation"}


def _renamed(attrs: dict[str, Any]) -> dict[str, Any]:
    return {_SINGULAR.get(name, name): list(v) if isinstance(v, tuple) else v for name, v in attrs.items()}
