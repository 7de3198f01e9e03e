"""Normalisations, each of which is `jax.nn.standardize` with a scale and a bias."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import shaped


def layer_norm(x: Native, scale: Native, bias: Native, *, epsilon: float, begin_norm_axis: int) -> Native:
    shape = x.shape[begin_norm_axis:]
    return jax.nn.standardize(x, tuple(range(-len(shape), 0)), epsilon=epsilon) * shaped(scale, shape) + shaped(
        bias, shape
    )


def rms_norm(x: Native, scale: Native, *, epsilon: float, begin_norm_axis: int) -> Native:
    shape = x.shape[begin_norm_axis:]
    unit = jax.nn.standardize(x, tuple(range(-len(shape), 0)), mean=jnp.zeros((), x.dtype), epsilon=epsilon)
    return unit * shaped(scale, shape)


def affine_channel(x: Native, scale: Native, bias: Native, *, data_layout: str) -> Native:
    scale, bias = (translate.along_channels(weight, x.ndim, data_layout) for weight in (scale, bias))
    return x * scale + bias


def group_norm(x: Native, scale: Native, bias: Native, *, groups: int, epsilon: float, data_layout: str) -> Native:
    channel = 1 if data_layout == "NCHW" else x.ndim - 1
    grouped = x.reshape(*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :])
    unit = jax.nn.standardize(grouped, tuple(a for a in range(1, grouped.ndim) if a != channel), epsilon=epsilon)
    return affine_channel(unit.reshape(x.shape), scale, bias, data_layout=data_layout)


def batch_norm(
    x: Native,
    scale: Native,
    bias: Native,
    mean: Native,
    variance: Native,
    *,
    epsilon: float,
    momentum: float,
    data_layout: str,
    is_test: bool,
) -> tuple[Native, ...]:
    axes = tuple(axis for axis in range(x.ndim) if axis != (1 if data_layout == "NCHW" else x.ndim - 1))
    if is_test:
        given = (translate.along_channels(figure, x.ndim, data_layout) for figure in (mean, variance))
        unit = jax.nn.standardize(x, axes, *given, epsilon=epsilon)
    else:
        unit, batch = jax.nn.standardize(x, axes, epsilon=epsilon), lax.stop_gradient(x)
        mean = momentum * mean + (1 - momentum) * batch.mean(axes)
        variance = momentum * variance + (1 - momentum) * batch.var(axes)
    return affine_channel(unit, scale, bias, data_layout=data_layout), mean, variance
