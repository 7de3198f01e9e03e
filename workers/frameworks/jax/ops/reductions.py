"""Sums, maxima and softmaxes."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import AxisOrAxes

cumsum, softmax, log_softmax = jnp.cumsum, jax.nn.softmax, jax.nn.log_softmax


def sum(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return jnp.sum(x, axis, keepdims=keepdim)


def mean(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return jnp.mean(x, axis, keepdims=keepdim)


def max(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return jnp.max(x, axis, keepdims=keepdim)


def logsumexp(x: Native, *, axis: AxisOrAxes, keepdim: bool) -> Native:
    return jax.nn.logsumexp(x, axis, keepdims=keepdim)


def softmax_with_cross_entropy(
    logits: Native, label: Native, *, soft_label: bool, ignore_index: int, axis: int
) -> Native:
    """JAX has no losses: its users pick from `log_softmax`."""
    log_p = jax.nn.log_softmax(logits, axis)
    if soft_label:
        return -jnp.sum(label * log_p, axis, keepdims=True, where=label != 0)
    label = label if label.ndim == logits.ndim else jnp.expand_dims(label, axis)
    ignored = label == ignore_index
    return jnp.where(ignored, 0, -jnp.take_along_axis(log_p, jnp.where(ignored, 0, label), axis))
