"""The memory that a native kernel is given, prepared so that what it should not have done shows afterwards."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from crossplace.kernels.case import Tensor
from crossplace.kernels.dtypes import DType
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.layouts import storage
from crossplace.workers.native import abi

_ALIGNMENT = 256  # bytes, as DLPack promises
# By the size of an element: NaN in each float format, with a payload that no arithmetic makes.
_POISON = {2: 0x7FDA, 4: 0x7FDA5A5A, 8: 0x7FFA5A5A5A5A5A5A}


class Fenced:
    """A buffer with a guard zone on each side, in this process's memory or, given CuPy, the GPU's."""

    def __init__(
        self, size: int, dtype: str, cupy: ModuleType | None, filler: int, content: Array = None, offset: int = 0
    ) -> None:
        """`offset` is the place of the tensor's first element, which is the one that is aligned."""
        self.dtype, self.cupy, self.filler = dtype, cupy, filler
        width = DType(dtype).numpy.itemsize
        fence = 1024 * min(size // 1024 + 2, 1024)  # wide enough for a kernel that writes twice too much
        self.memory = (cupy or np).full(size + 2 * fence + _ALIGNMENT, filler, f"u{width}")
        base = self.memory.data.ptr if cupy else self.memory.ctypes.data
        self.start = fence + -(base + offset * width) % _ALIGNMENT // width
        self.end, self.address = self.start + size, base + (self.start + offset) * width
        if content is not None:
            self.memory[self.start : self.end] = (cupy or np).asarray(content)

    def describe(self, shape: Shape, strides: Shape) -> abi.DLTensor:
        return abi.tensor(self.address, abi.CUDA if self.cupy else abi.CPU, self.dtype, shape, strides)

    def read(self) -> tuple[Array, int, int]:
        """Give the bits, and how many elements were written before and after them."""
        bits = self.cupy.asnumpy(self.memory) if self.cupy else self.memory
        before, after = (int((fence != self.filler).sum()) for fence in (bits[: self.start], bits[self.end :]))
        return bits[self.start : self.end], before, after


class Input:
    def __init__(self, tensor: Tensor, cupy: ModuleType | None) -> None:
        buffer, strides, offset = storage(tensor.array(), tensor.layout)
        self._bits = buffer.view(f"u{buffer.itemsize}")
        # Another NaN than the poison: a kernel that reads out of bounds has still written its result.
        self._fenced = Fenced(buffer.size, tensor.dtype, cupy, _POISON[buffer.itemsize] - 1, self._bits, offset)
        self.tensor = self._fenced.describe(tensor.shape, strides)

    def was_written(self) -> bool:
        bits, before, after = self._fenced.read()
        return bool(before or after or (bits != self._bits).any())


class Output:
    def __init__(self, shape: Shape, dtype: str, cupy: ModuleType | None) -> None:
        self._shape = shape
        self._fenced = Fenced(math.prod(shape), dtype, cupy, _POISON[DType(dtype).numpy.itemsize])
        self.tensor = self._fenced.describe(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def collect(self) -> tuple[Array, tuple[str, str] | None]:
        """Give the result, with the cause and detail of any fault in how it was written."""
        bits, before, after = self._fenced.read()
        values = bits.view(DType(self._fenced.dtype).numpy).reshape(self._shape)
        if before or after:
            count, side = (after, "past the end") if after else (before, "before the start")
            return values, ("out_of_bounds", f"the kernel wrote {count:,} element{'s' * (count > 1)} {side} of it")
        unwritten = np.flatnonzero(bits == self._fenced.filler)
        if not unwritten.size:
            return values, None
        first = [int(i) for i in np.unravel_index(unwritten[0], self._shape)]
        share = f"{unwritten.size:,} of {bits.size:,} elements {'is' if unwritten.size == 1 else 'are'}"
        return values, ("unwritten", f"{share} never written, or added to without being cleared; the first is {first}")
