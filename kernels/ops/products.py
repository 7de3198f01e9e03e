"""Matrix products."""

from __future__ import annotations

from crossplace.kernels.choices import Choices
from crossplace.kernels.declare import op
from crossplace.kernels.graph import Array
from crossplace.kernels.ops._common import expect_rank, expect_shape
from crossplace.kernels.values import WITH_NAN


def _matmul_cases(c: Choices) -> None:
    rows, inner, columns = (c.size(f"the {name}") for name in ("number of rows", "inner size", "number of columns"))
    x = (inner, rows) if c.attr("transpose_x", (False, True)) else (rows, inner)
    y = (columns, inner) if c.attr("transpose_y", (False, True)) else (inner, columns)
    c.attr("alpha", (1.0, 0.5, -3.3))
    kinds = ("x and y are matrices", "there is a batch", "x is a vector", "y is a vector", "x and y are vectors")
    kind = c.pick("the kind of product", kinds)
    batches: tuple[tuple[int, ...], ...] = ((), ())
    if kind == kinds[1]:
        batches = c.broadcast_pair(tuple(c.size(f"batch axis {i}") for i in range(c.pick("the batch's axes", (1, 2)))))
    elif kind in kinds[2:4] and c.flag("the matrix has a batch"):
        batches = ((c.size("batch axis 0"),),) * 2
    c.floats("x", (inner,) if kind in (kinds[2], kinds[4]) else (*batches[0], *x), WITH_NAN)
    c.floats("y", (inner,) if kind in kinds[3:] else (*batches[1], *y), WITH_NAN)


@op(
    aliases=("matmul_v2",),
    renames={"trans_x": "transpose_x", "trans_y": "transpose_y"},
    example={"x": (2, 6, 6), "y": (6, 6)},
    cases=_matmul_cases,
)
def matmul(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Array:
    """alpha · x @ y, by NumPy's rules for vectors and batches. Transposing a vector does nothing."""
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    y = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    return (x @ y) * alpha


def _linear_cases(c: Choices) -> None:
    shape, features = c.shape((2, 3, 4, 1)), c.size("the number of output features")
    c.floats("x", shape, WITH_NAN)
    c.floats("w", (shape[-1], features))
    c.floats("bias", (features,))


@op(
    aliases=("fc",),
    renames={"input": "x", "weight": "w"},
    example={"x": (4, 5), "w": (5, 3), "bias": (3,)},
    cases=_linear_cases,
)
def linear(x: Array, w: Array, bias: Array) -> Array:
    """x @ w + bias."""
    expect_rank("w", w, 2, 2)
    expect_shape("bias", bias, w.shape[1:], (1, w.shape[1]))
    return x @ w + bias.reshape(w.shape[1:])
