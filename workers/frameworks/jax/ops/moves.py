"""Ops that only move data."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax

from crossplace.kernels.graph import Shape
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def split(x: Native, *, axis: int, sections: int | Shape) -> Native:
    return lax.split(x, translate.split_sizes(x.shape[axis], sections), axis % x.ndim)


def expand(x: Native, *, shape: Shape) -> Native:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return jnp.broadcast_to(x, [m if n == -1 else n for m, n in zip(old, shape)])


def expand_as(x: Native, y: Native) -> Native:
    return jnp.broadcast_to(x, y.shape)


def flatten(x: Native, *, axis: int) -> Native:
    return x.reshape(translate.flat_shape(x, axis))


def reshape(x: Native, *, shape: Shape) -> Native:
    return x.reshape(translate.new_shape(x, shape))


def transpose(x: Native, *, perm: Shape) -> Native:
    return jnp.transpose(x, perm)


def stack(*x: Native, axis: int) -> Native:
    return jnp.stack(x, axis)


def concat(*x: Native, axis: int) -> Native:
    return jnp.concatenate(x, axis)


def embedding(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    if padding_idx not in (None, -1):
        ids = jnp.where(ids == padding_idx, len(w), ids)  # past the end, where `take` fills in
    return jnp.take(w, ids, 0, mode="fill", fill_value=0)


def lookup_table(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    return embedding(ids[..., 0], w, padding_idx=padding_idx)


def gather_nd(x: Native, index: Native) -> Native:
    only_if(index.shape[-1], "jax cannot index with no coordinates")
    return x[jnp.unstack(index, axis=-1)]
