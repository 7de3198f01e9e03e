"""Running a graph as a kernel would, in a device's arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from crossplace.kernels.dtypes import numpy_dtype, round_to, working_dtype
from crossplace.kernels.graph import INPUT, LITERAL, Array, Node, walk
from crossplace.kernels.primitives.annotations import STORE, Mark
from crossplace.kernels.primitives.elementwise import TO_FLOAT
from crossplace.kernels.primitives.matmul import Product, tiled_matmul
from crossplace.kernels.primitives.reductions import CUMSUM, SUM, TILE, Summing, reduced
from crossplace.kernels.primitives.shapes import Move


@dataclass(frozen=True)
class Arithmetic:
    """How a device computes. By default: 16-bit types in float32, each result rounded once, sums in tiles."""

    tile: int = TILE
    operands: Callable[[Array], Array] | None = None  # rounds each operand of a matrix product
    each_step: Callable[[Array], Array] | None = None  # rounds inputs, constants and every step's result
    serial_in: str | None = None  # add one term at a time, in this dtype
    working: str | None = None  # compute in this dtype


CAREFUL = Arithmetic()


def evaluate(
    results: Mapping[str, Node],
    argument: Callable[[str], Array],
    dtype: str,
    arithmetic: Arithmetic,
    xp: ModuleType = np,
) -> dict[str, Array]:
    """The results as `xp` arrays. Floats come in the working dtype, already rounded to `dtype`."""
    working = arithmetic.working or working_dtype(dtype)

    def step(node: Node, args: list[Array]) -> Array:
        primitive = node.primitive
        if primitive is STORE:
            return round_to(args[0], dtype) if node.kind == "f" else args[0]
        if isinstance(primitive, Move | Mark):
            return primitive.compute(*args, **node.params)
        if primitive is INPUT:
            value = argument(node.params["name"])
        elif primitive is LITERAL:
            value = xp.asarray(node.params["value"])
        elif primitive is TO_FLOAT:
            value = args[0]
        elif isinstance(primitive, Product):
            value = _product(node, args, arithmetic)
        elif isinstance(primitive, Summing):
            value = _add_up(node, args, arithmetic)
        else:
            value = primitive.compute(*args, **node.params)
        value = value.astype(working if node.kind == "f" else node.dtype, copy=False)
        return arithmetic.each_step(value) if arithmetic.each_step and node.kind == "f" else value

    return walk(results, step)


def _product(node: Node, args: list[Array], arithmetic: Arithmetic) -> Array:
    def multiply(a: Array, b: Array) -> Array:
        if not arithmetic.serial_in or not a.shape[-1]:
            return tiled_matmul(a, b, 4 * arithmetic.tile)
        running: Array = 0
        for k in range(a.shape[-1]):
            running = (running + a[..., :, k, None] * b[..., k, None, :]).astype(numpy_dtype(arithmetic.serial_in))
        return running.astype(a.dtype)

    operands = map(arithmetic.operands, args) if arithmetic.operands else args
    return node.primitive.compute(*operands, **node.params, multiply=multiply)


def _add_up(node: Node, args: list[Array], arithmetic: Arithmetic) -> Array:
    if arithmetic.serial_in and args[0].size:
        return _add_serially(node, args, arithmetic.serial_in)
    return node.primitive.compute(*args, **node.params, tile=arithmetic.tile)


def _add_serially(node: Node, args: list[Array], dtype: str) -> Array:
    terms = args[0].astype(numpy_dtype(dtype))
    if node.primitive is CUMSUM:
        return np.add.accumulate(terms, node.params["axis"])
    if node.primitive is SUM:
        axes = node.params["axes"]
        rows = np.moveaxis(terms, axes, range(len(axes))).reshape(-1, node.size)
        return np.add.accumulate(rows)[-1].reshape(reduced(terms.shape, axes))
    return node.primitive.compute(terms, *args[1:], **node.params, tile=terms.size)
