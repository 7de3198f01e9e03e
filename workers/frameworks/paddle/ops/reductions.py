"""Sums, maxima and softmaxes."""

from __future__ import annotations

import paddle
from paddle.nn import functional

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import AxisOrAxes


def sum(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return paddle.sum(x, axis=axis, keepdim=keepdim)


def mean(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return paddle.mean(x, axis=axis, keepdim=keepdim)


def max(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return paddle.amax(x, axis=axis, keepdim=keepdim)  # `max` gives every tie the whole gradient


def logsumexp(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return paddle.logsumexp(x, axis=axis, keepdim=keepdim)


def cumsum(x: Native, *, axis: int) -> Native:
    return paddle.cumsum(x, axis=axis)


softmax, log_softmax = functional.softmax, functional.log_softmax
