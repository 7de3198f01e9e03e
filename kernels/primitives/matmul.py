"""x"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Node, Primitive, as_node, make
from crossplace.kernels.primitives.elementwise import as_float, broadcast_shape
from crossplace.kernels.primitives.reductions import (
    TILE,
)
from crossplace.kernels.primitives.shapes import reshape

Multiply = Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Product(Primitive):
    """Each result sums up to `depth` products of an element of each argument, by the matrix product `multiply`."""

    depth: Callable[[Node], int] = lambda node: node.args[0].shape[-1]


def depth_of(node: Node) -> int:
    """The multiplications behind each element of a product, or 1."""
    return node.primitive.depth(node) if isinstance(node.primitive, Product) else 1


def tiled_matmul(a: Array, b: Array, tile: int = 4 * TILE) -> Array:
    depth = a.shape[-1]
    if depth <= tile:
        return np.matmul(a, b)
    half = -(-depth // tile) // 2 * tile
    return tiled_matmul(a[..., :half], b[..., :half, :], tile) + tiled_matmul(a[..., half:], b[..., half:, :], tile)


MATMUL = Product(
    "matmul",
    lambda a, b, multiply=tiled_matmul: multiply(a, b),
    (lambda g, y, a, b: matmul(g, b.swapaxes(-1, -2)), lambda g, y, a, b: matmul(a.swapaxes(-1, -2), g)),
)


def matmul(left: Array, right: Array) -> Node:
    a, b = as_float(as_node(left)), as_float(as_node(right))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise Refused("inputs", f"shapes {list(a.shape)} and {list(b.shape)} do not multiply: the inner sizes differ")
    if b.ndim == 1:
        product = matmul(a, reshape(b, (*b.shape, 1)))
        return reshape(product, product.shape[:-1])
    if a.ndim != 2 and b.ndim == 2:  # one large product, whose gradient needs no sum over the batch
        return reshape(matmul(reshape(a, (math.prod(a.shape[:-1]), a.shape[-1])), b), (*a.shape[:-1], b.shape[-1]))
    if a.ndim == 1:
        product = matmul(reshape(a, (1, *a.shape)), b)
        return reshape(product, (*product.shape[:-2], product.shape[-1]))
    batch = broadcast_shape([Node(MATMUL, (), x.shape[:-2], "f", {}) for x in (a, b)])
    return make(MATMUL, [a, b], (*batch, a.shape[-2], b.shape[-1]), "f")
