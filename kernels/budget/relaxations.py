"""The known ways to compute the right formula more cheaply. Each is a named cause of a `warn`."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from crossplace.kernels.budget.precision import Operands, Precision, strict
from crossplace.kernels.dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    keep_bits,
    quantise,
    round_to,
    to_fixed,
)
from crossplace.kernels.emulate import Arithmetic
from crossplace.kernels.graph import Trait

XPU_TILE = 64  # the emulated XPU's order of summation; the real one's is not public


@dataclass(frozen=True, eq=False)
class Relaxation:
    name: str
    words: str  # "… explain every element"
    changes: Mapping[str, Any]  # to the strict Precision
    needs: Trait = Trait.NONE  # It applies only to a formula that has a primitive with this trait.
    # Arithmetics that work it through. A relaxation too wide to tell zero from the reference needs one of them.
    trials: tuple[Arithmetic, ...] = ()
    common: bool = False  # mild enough to come on top of any other
    explains_zero: bool = False  # zero is just what it gives, with no trial needed
    on_request: bool = False  # offered only to a place that says it computes so, or a job that allows it


def _operands(name: str, words: str, rounding: Operands) -> Relaxation:
    rounds: list[Any] = [rounding.round, *([TRUNCATE_TO_TF32] if rounding.may_truncate else [])]
    trials = tuple(Arithmetic(tile, way) for way in rounds for tile in (XPU_TILE, Arithmetic.tile))
    return Relaxation(name, f"matmul operands {words}", {"operands": rounding}, Trait.MATMUL, trials)


def fixed_point(bits: int) -> Arithmetic:
    return Arithmetic(each_step=partial(to_fixed, fraction_bits=bits), working=FLOAT64)


def _fixed(bits: int) -> Relaxation:
    words = f"values truncated to {bits} fraction bits"
    return Relaxation(f"fixed{bits}", words, {"quantum": 2.0**-bits}, trials=(fixed_point(bits),), on_request=True)


INT16 = Operands(partial(quantise, levels=2**15 - 1), levels=2**15 - 1)
INT31 = Operands(partial(quantise, levels=2**30 - 1), levels=2**30 - 1)
TF32 = Operands(partial(keep_bits, bits=11), bits=11, may_truncate=True)
TRUNCATE_TO_TF32 = partial(keep_bits, bits=11, truncate=True)
BFLOAT16 = Operands(partial(keep_bits, bits=8), bits=8)
NEAR_OVERFLOW = Relaxation("storage_range", "", {"largest": FLOAT16.largest / 64})


@cache
def relaxations(dtype: DType) -> tuple[Relaxation, ...]:
    """Those that a kernel of this dtype might make, mildest first."""
    single = FLOAT32.unit
    found = [
        Relaxation(
            "subgradient", "other subgradients at a kink or tie", {"any_subgradient": True}, Trait.KINK, (), True, True
        ),
        Relaxation("flush_to_zero", "subnormals flushed to zero", {"flushes": True}, common=True, explains_zero=True),
        Relaxation(
            "serial_sum",
            "long sums added one term at a time",
            {"serial": True},
            Trait.SUM,
            (Arithmetic(serial_in=dtype.working),),
            common=True,
        ),
        Relaxation("input_rounding", "inputs rounded once more", {"input_unit": strict(dtype).unit}, common=True),
        Relaxation(
            "absolute_error",
            "functions accurate only beside 1",
            {"absolute": True},
            Trait.LIBRARY_FUNCTION,
            common=True,
        ),
        Relaxation("fast_math", "fast-math functions", {"fast_math": True}, Trait.LIBRARY_FUNCTION),
    ]
    if dtype == "float64":
        inside = {"unit": single, "wide_unit": single, "sum_unit": single, "input_unit": single}
        found += [
            Relaxation("float32_attributes", "attributes and constants held in float32", {"constants": FLOAT32}),
            Relaxation("float32_inside", "float32 steps inside a float64 kernel", inside | {"constants": FLOAT32}),
        ]
    elif dtype != "float32":
        narrow = partial(round_to, dtype=dtype)
        in_storage = {"tiny": dtype.smallest, "largest": dtype.largest, "constants": dtype}
        summing = (Arithmetic(serial_in=dtype), Arithmetic(serial_in=dtype, each_step=narrow))
        found += [
            Relaxation(
                "storage_range", f"intermediates held in {dtype}", in_storage, trials=(Arithmetic(each_step=narrow),)
            ),
            Relaxation(
                "storage_sum", f"sums kept in {dtype}", {"serial": True, "sum_unit": dtype.unit}, Trait.SUM, summing
            ),
        ]
    if dtype != "float64":
        found += [
            _operands("int31", "quantised to 31-bit integers", INT31),
            _operands("int16", "quantised to 16-bit integers", INT16),
            _operands("tf32", "rounded to TF32", TF32),
            _operands("bfloat16", "rounded to bfloat16", BFLOAT16),
        ]
    return (*found, _fixed(32), _fixed(16))


def causes() -> list[str]:
    """Every name that a `warn` can carry."""
    names = [relaxation.name for dtype in (FLOAT16, FLOAT64) for relaxation in relaxations(dtype)]
    return [*dict.fromkeys(names), "nondeterministic"]


def lenient(dtype: str, chosen: Collection[Relaxation]) -> Precision:
    return dataclasses.replace(strict(dtype), **{key: value for e in chosen for key, value in e.changes.items()})
