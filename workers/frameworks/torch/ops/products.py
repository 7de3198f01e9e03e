"""Matrix products and attention."""

from __future__ import annotations

import math

import torch
from torch.nn import functional

from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import shaped


def matmul(x: Native, y: Native, *, transpose_x: bool, transpose_y: bool, alpha: float) -> Native:
    product = torch.matmul(x.mT if transpose_x and x.ndim > 1 else x, y.mT if transpose_y and y.ndim > 1 else y)
    return translate.scaled(product, alpha)


def linear(x: Native, w: Native, bias: Native) -> Native:
    return functional.linear(x, w.T, shaped(bias, w.shape[1:]))


def attention(q: Native, k: Native, v: Native, mask: Native = None, *, causal: bool, scale: float | None) -> Native:
    if causal and mask is not None:  # PyTorch takes one or the other
        seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
        mask, causal = torch.where(seen, mask, -math.inf), False
    mask = None if mask is None else torch.atleast_2d(mask)
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)
