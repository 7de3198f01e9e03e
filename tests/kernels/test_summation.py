"""Sums on the arrays of CuPy 13.3, whose `zeros_like` and its kin can allocate too little."""

import math

import numpy as np

from crossplace.kernels.summation import tiled_cumsum


class OldCuPy(np.ndarray):
    """With a prototype in neither order, `_new_like_order_and_strides` allocates its size, whatever `shape` is."""

    def __array_function__(self, function, types, args, kwargs):
        shape, kept = kwargs.get("shape", ()), kwargs.get("order", "K") == "K"
        if function.__name__.endswith("_like") and kept and len(shape) == self.ndim and not self.flags.forc:
            assert math.prod(shape) <= self.size, "it would write past its memory"
        return super().__array_function__(function, types, args, kwargs)


def test_padding_a_strided_array_stays_within_its_memory():
    x = np.arange(36.0).reshape(2, 18)[:, ::2]
    assert tiled_cumsum(x.view(OldCuPy), 1, tile=8).tolist() == np.cumsum(x, 1).tolist()
