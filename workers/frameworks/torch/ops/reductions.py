"""Sums, maxima and softmaxes."""

from __future__ import annotations

import torch

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import AxisOrAxes


def sum(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return torch.sum(x, axis, keepdim)


def mean(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return torch.mean(x, axis, keepdim)


def max(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return torch.amax(x, _listed(x, axis), keepdim)


def logsumexp(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return torch.logsumexp(x, _listed(x, axis), keepdim) if x.ndim else torch.logsumexp(x, 0)


def cumsum(x: Native, *, axis: int) -> Native:
    return torch.cumsum(x, axis)


def softmax(x: Native, *, axis: int) -> Native:
    return torch.softmax(x, axis)


def log_softmax(x: Native, *, axis: int) -> Native:
    return torch.log_softmax(x, axis)


def _listed(x: Native, axis: AxisOrAxes) -> AxisOrAxes:
    return tuple(range(x.ndim)) if axis is None else axis
