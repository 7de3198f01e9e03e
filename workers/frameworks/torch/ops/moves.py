"""Ops that only move data."""

from __future__ import annotations

import torch
from torch.nn import functional

from crossplace.kernels.graph import Shape
from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def split(x: Native, *, axis: int, sections: int | Shape) -> Native:
    return torch.split(x, translate.split_sizes(x.shape[axis], sections), axis)


def expand(x: Native, *, shape: Shape) -> Native:
    return x.expand(shape)


def expand_as(x: Native, y: Native) -> Native:
    return x.expand_as(y)


def flatten(x: Native, *, axis: int) -> Native:
    return x.reshape(translate.flat_shape(x, axis))


def reshape(x: Native, *, shape: Shape) -> Native:
    return x.reshape(translate.new_shape(x, shape))


def transpose(x: Native, *, perm: Shape) -> Native:
    return x.permute(perm)


def stack(*x: Native, axis: int) -> Native:
    return torch.stack(x, axis)


def concat(*x: Native, axis: int) -> Native:
    return torch.cat(x, axis)


def embedding(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    if padding_idx in (None, -1):
        return functional.embedding(ids, w)
    # PyTorch reads the padding row, and expects zeros there. Autograd must not see them written: keeping the
    # gradient from that row is the kernel's job.
    table = w.clone()
    table.detach()[padding_idx] = 0
    return functional.embedding(ids, table, padding_idx)


def lookup_table(ids: Native, w: Native, *, padding_idx: int | None) -> Native:
    return embedding(ids[..., 0], w, padding_idx=padding_idx)


def gather_nd(x: Native, index: Native) -> Native:
    only_if(index.shape[-1], "torch cannot index with no coordinates")
    return x[index.unbind(-1)]
