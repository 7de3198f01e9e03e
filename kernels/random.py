"""Random tensors that are the same on every machine and in every release.

NumPy promises that only for a bit generator's raw output, and maths libraries differ in their last bit. So
this module uses raw bits, and only the operations that IEEE 754 defines exactly. Its results must never change.
"""

from __future__ import annotations

import ctypes
import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from crossplace.kernels.dtypes import DType, cast, within_range
from crossplace.kernels.fusion import cpu
from crossplace.kernels.fusion.codegen import CannotCompile
from crossplace.kernels.fusion.schedule import pays
from crossplace.kernels.graph import Array, Shape

_CHUNK = 2**16  # keeps the temporaries in cache
# `Stream.unit` in C, which is four times as fast. A step of PCG64 is linear, and its two halves are xored and rotated.
_UNIT_LOOP = """
const unsigned long *given = (const unsigned long *)p;
const __uint128_t factor = (__uint128_t)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645;
const __uint128_t increment = (__uint128_t)given[2] << 64 | given[3];
__uint128_t state = (__uint128_t)given[0] << 64 | given[1];
for (long i = 0; i < total; i++) {
  state = state * factor + increment;
  const unsigned long bits = (unsigned long)(state >> 64) ^ (unsigned long)state, turn = state >> 122;
  scratch[i] = (long)((bits >> turn | bits << (-turn & 63)) >> 11) * 0x1p-53;
}
"""


class Stream:
    """The random numbers of one seed and one name."""

    def __init__(self, seed: int, name: str, *, compiles: bool = False) -> None:
        self._compiles = compiles
        digest = hashlib.sha256(f"{seed}:{name}".encode()).digest()
        self._bits = np.random.PCG64(int.from_bytes(digest[:16], "little"))

    def skip(self, count: int) -> None:
        """Pass over so many raw draws."""
        self._bits.advance(count)

    def unit(self, count: int) -> Array:
        """Draw uniformly from [0, 1)."""
        if self._compiles:
            with suppress(CannotCompile):
                values, now = np.empty(count), self._bits.state["state"]
                given = (ctypes.c_uint64 * 4)(*divmod(now["state"], 2**64), *divmod(now["inc"], 2**64))
                cpu.compiled(_UNIT_LOOP)(given, values.ctypes.data, 0, 0, count, 0, 0)
                self.skip(count)
                return values
            self._compiles = False
        return (self._bits.random_raw(count) >> np.uint64(11)) * 2.0**-53

    def integers(self, count: int, low: int, high: int) -> Array:
        offsets = self._bits.random_raw(count) % np.uint64(min(high - low, 2**64 - 1))
        return (offsets + np.uint64(low % 2**64)).view(np.int64)

    def normal(self, count: int) -> Array:
        """Draw from the standard normal distribution, by the Box-Muller method."""
        radius, angle = self.unit(2 * count).reshape(count, 2).T
        return np.sqrt(np.abs(2 * _log(1 - radius))) * _sin(math.pi * (angle - 0.5))


def _log(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    z = (fraction - 1) / (fraction + 1)
    return exponent * 0.6931471805599453 + 2 * z * np.polyval([1 / k for k in range(25, 0, -2)], z * z)


def _sin(x: Array) -> Array:
    return x * np.polyval([(-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1)], x * x)


@dataclass(frozen=True)
class Fill:
    """uniform and integers run from `first` up to `second`; normal has that mean and deviation."""

    kind: Literal["uniform", "normal", "constant", "integers"] = "uniform"
    first: float = -1
    second: float = 1

    def draw(self, shape: Shape, dtype: str, seed: int, name: str) -> Array:
        return self.draw_runs([(0, math.prod(shape))], dtype, seed, name).reshape(shape)

    def draw_runs(self, runs: Sequence[tuple[int, int]], dtype: str, seed: int, name: str) -> Array:
        """Draw just these runs of the flat tensor, each a start and a length, in rising order."""
        out = np.empty(sum(length for _, length in runs), DType(dtype).numpy)
        stream, position, filled = Stream(seed, name, compiles=pays(out.size, np)), 0, 0
        for first, length in runs:
            if first > position:
                stream.skip((first - position) * (2 if self.kind == "normal" else 1))
            for start in range(0, length, _CHUNK):
                values = self._values(stream, count := min(_CHUNK, length - start), dtype)
                values = values if self.kind == "constant" else within_range(values, dtype)
                out[filled : (filled := filled + count)] = cast(values, dtype)
            position = first + length
        return out

    def _values(self, stream: Stream, count: int, dtype: str) -> Array:
        match self.kind:
            case "uniform":
                values = stream.unit(count)
                values *= float(self.second) - self.first
                return np.add(values, self.first, out=values)
            case "normal":
                return self.first + self.second * stream.normal(count)
            case "integers":
                return stream.integers(count, int(self.first), int(self.second))
            case "constant":
                return np.full(count, self.first, np.float64 if DType(dtype).is_float else np.int64)
