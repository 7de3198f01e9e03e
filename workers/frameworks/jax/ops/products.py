"""Matrix products and attention."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if, shaped


def matmul(x: Native, y: Native, *, transpose_x: bool, transpose_y: bool, alpha: float) -> Native:
    product = jnp.matmul(x.mT if transpose_x and x.ndim > 1 else x, y.mT if transpose_y and y.ndim > 1 else y)
    return translate.scaled(product, alpha)


def linear(x: Native, w: Native, bias: Native) -> Native:
    return jnp.matmul(x, w) + shaped(bias, w.shape[1:])


def attention(q: Native, k: Native, v: Native, mask: Native = None, *, causal: bool, scale: float | None) -> Native:
    only_if(k.shape == v.shape, "jax's attention needs keys and values of one width")
    only_if(q.size and k.size, "jax's attention takes no empty tensor")
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, bias=mask, scale=scale, is_causal=causal).swapaxes(1, 2)
