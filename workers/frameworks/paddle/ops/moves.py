"""Ops that only move data."""

from __future__ import annotations

import math

import paddle
from paddle.nn import functional

from crossplace.kernels.graph import Shape
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def split(x: Native, *, axis: int, sections: int | Shape) -> Native:
    return paddle.split(x, sections if isinstance(sections, int) else list(sections), axis)


def expand(x: Native, *, shape: Shape) -> Native:
    return paddle.expand(x, list(shape))


def expand_as(x: Native, y: Native) -> Native:
    return paddle.expand_as(x, y)


def flatten(x: Native, *, axis: int) -> Native:
    only_if(math.prod(x.shape), "paddle's reshape reads a size of 0 as the old size")
    return paddle.reshape(x, translate.flat_shape(x, axis))


def reshape(x: Native, *, shape: Shape) -> Native:
    return paddle.reshape(x, list(shape))


def transpose(x: Native, *, perm: Shape) -> Native:
    return paddle.transpose(x, list(perm))


def stack(*x: Native, axis: int) -> Native:
    return paddle.stack(list(x), axis)


def concat(*x: Native, axis: int) -> Native:
    return paddle.concat(list(x), axis)


def embedding(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    return functional.embedding(ids, w, padding_idx=None if padding_idx == -1 else padding_idx)


def lookup_table(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    return embedding(ids.squeeze(-1), w, padding_idx=padding_idx)


gather_nd = paddle.gather_nd
