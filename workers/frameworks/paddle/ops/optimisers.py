"""Optimiser steps. Paddle's work in place, so each gets copies of the state."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import _C_ops
from paddle.nn import functional

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if

_ROWS_FOR_THREADS = 1000  # as Paddle's own optimisers pass it


def adam(param: Native, grad: Native, *state: Native, lazy_mode: bool = False, **attrs: float) -> tuple[Native, ...]:
    return _adam_step(_C_ops.adam_, param, grad, state, (lazy_mode,), **attrs)


def adamw(param: Native, grad: Native, *state: Native, weight_decay: float, **attrs: float) -> tuple[Native, ...]:
    return _adam_step(_C_ops.adamw_, param, grad, state, (1.0, weight_decay, True, False), **attrs)


def sparse_adam(param: Native, grad: Native, rows: Native, *state: Native, **attrs: Any) -> tuple[Native, ...]:
    return adam(param, _selected_rows(param, grad, rows), *state, **attrs)


def rmsprop(
    param: Native,
    grad: Native,
    *state: Native,
    learning_rate: float,
    decay: float,
    momentum: float,
    epsilon: float,
    centered: bool,
) -> tuple[Native, ...]:
    param, mean_square, mean_grad, moment = (tensor.clone() for tensor in (param, *state))
    tensors = param, mean_square, grad, moment, _rate(learning_rate, param), mean_grad, None
    param, moment, mean_square, *_ = _C_ops.rmsprop_(*tensors, epsilon, decay, momentum, centered, False)
    return param, mean_square, mean_grad, moment


def sparse_rmsprop(param: Native, grad: Native, rows: Native, *state: Native, **attrs: Any) -> tuple[Native, ...]:
    return rmsprop(param, _selected_rows(param, grad, rows), *state, **attrs)


def _adam_step(
    kernel: Any,
    param: Native,
    grad: Native,
    state: tuple[Native, ...],
    options: tuple[Any, ...],
    *,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> tuple[Native, ...]:
    only_if(all(tuple(power.shape) == (1,) for power in state[2:]), "paddle's Adam takes powers of shape [1]")
    param, moment1, moment2, *powers = (tensor.clone() for tensor in (param, *state))
    tensors = param, grad, _rate(learning_rate, param), moment1, moment2, None, *powers, None, None
    results = kernel(*tensors, beta1, beta2, epsilon, *options, _ROWS_FOR_THREADS, False, False, False)
    return *results[:3], *results[4:6]


def _rate(learning_rate: float, param: Native) -> Native:
    return paddle.full([1], learning_rate, "float64" if param.dtype == paddle.float64 else "float32")


def _selected_rows(param: Native, grad: Native, rows: Native) -> Native:
    """The public way to Paddle's sparse gradient is the backward pass of a sparse embedding."""
    only_if(paddle.in_dynamic_mode(), "a static graph cannot be fed a sparse gradient")
    only_if(param.ndim == 2 and rows.shape[0], "paddle's sparse gradients are one or more rows of a matrix")
    table = paddle.zeros_like(param)
    table.stop_gradient = False
    functional.embedding(rows, table, sparse=True).backward(grad)
    return table.grad
