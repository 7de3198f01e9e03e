"""Number formats, and the roundings that devices apply to them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from crossplace.kernels.graph import Array

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64")


@dataclass(frozen=True)
class Format:
    bits: int  # of the significand, the hidden one included
    smallest: float  # subnormal
    smallest_normal: float
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.bits


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # takes longer to import than all the rest of a place

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


@cache
def format_of(name: str) -> Format:
    if name == "bfloat16":  # float32's exponent, with 16 bits less of fraction
        return Format(8, 2.0**-133, 2.0**-126, (2 - 2.0**-7) * 2.0**127)
    info = np.finfo(name)
    return Format(info.nmant + 1, float(info.smallest_subnormal), float(info.smallest_normal), float(info.max))


def working_dtype(name: str) -> str:
    """What a careful kernel computes in."""
    return "float64" if name == "float64" else "float32"


def round_to(x: Array, name: str) -> Array:
    """The nearest values of a format, in x's own dtype. Works where the array module lacks that format."""
    if name == "float64" or x.dtype.name == name:
        return x
    if name != "bfloat16":
        return x.astype(name).astype(x.dtype)
    form = format_of(name)
    subnormal = (np.rint(x.astype(np.float64) / form.smallest) * form.smallest).astype(x.dtype)
    rounded = np.where(np.abs(x) < form.smallest_normal, subnormal, keep_bits(x, form.bits))
    return round_to(rounded, "float32")


def cast(x: Array, name: str) -> Array:
    """x in a storage dtype, rounded once (a plain cast to bfloat16 goes through float32 and rounds twice)."""
    with np.errstate(all="ignore"):
        if name == "bfloat16" and x.dtype == np.float64:
            x = round_to(x, name)
        return np.asarray(x).astype(numpy_dtype(name), copy=False)


def keep_bits(x: Array, bits: int, *, truncate: bool = False) -> Array:
    """Shorten each significand, to nearest even or toward zero: 11 bits is TF32, 8 is bfloat16."""
    fraction, exponent = np.frexp(x)
    return np.ldexp((np.trunc if truncate else np.rint)(fraction * 2.0**bits), exponent - bits)


def quantum(x: Array, levels: int) -> Array:
    """The step of an integer type with one scale for the whole tensor, taken over its finite elements."""
    return np.where(np.isfinite(x), np.abs(x), np.zeros_like(x)).max().astype(np.float64) / levels if x.size else 0.0


def quantise(x: Array, levels: int) -> Array:
    """q = round-half-even(x · levels / max|x|), scaled back."""
    step = quantum(x, levels)
    return (np.rint(x.astype(np.float64) / step) * step).astype(x.dtype) if step > 0 else x


def to_fixed(x: Array, fraction_bits: int) -> Array:
    """Truncate as an arithmetic shift does: toward minus infinity."""
    return np.floor(x * 2.0**fraction_bits) / 2.0**fraction_bits
