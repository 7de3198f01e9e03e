"""A custom op that writes its `cases` and its derivative as the built-in ops of the first release do."""

import numpy as np

import crossplace
from crossplace.kernels.declare import Index
from crossplace.kernels.draws import Stream
from crossplace.kernels.formats import cast
from crossplace.kernels.ops._common import expect_rank
from crossplace.kernels.sweep import values
from crossplace.kernels.sweep.choices import Choices, positive
from crossplace.kernels.sweep.values import MILD
from crossplace.kernels.trace.elementwise import rsqrt
from crossplace.kernels.trace.graph import Array
from crossplace.kernels.trace.marks import constant
from crossplace.kernels.trace.sums import take

DTYPES = ["float32"]


def _cases(c: Choices) -> None:
    rows, width = c.size("the number of rows", least=1, most=64), c.size("the width", most=64)
    ids, pattern = (c.size("the number of ids", most=64),), c.pattern("ids")
    c.attr("gain", (1.0, 0.5))
    c.tensor("ids", ids, lambda: values.indices(Stream(c.seed, "ids"), ids, rows, pattern, [0]))
    c.floats("w", (rows, width), MILD, positive)
    c.tensor("shift", (width,), lambda: cast(Stream(c.seed, "shift").normal(width), c.dtype))


@crossplace.op(example={"ids": [0, 2], "w": {"shape": [3, 4], "low": 0.5}, "shift": (4,)}, cases=_cases)
def rooted_rows(ids: Index, w: Array, shift: Array, *, gain: float = 1.0) -> Array:
    expect_rank("w", w, 2, 2)
    return gain * rsqrt(take(w, ids)) + constant(shift)


def rooted_rows_forward(ids, w, shift, gain=1.0):
    return gain / np.sqrt(w[ids]) + shift


def rooted_rows_grad(ids, w, shift, g, gain=1.0):
    dw = np.zeros_like(w)
    np.add.at(dw, ids, -0.5 * gain * g / np.sqrt(w[ids]) / w[ids])
    return dw, np.zeros_like(shift)
