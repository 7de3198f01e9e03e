"""Reading a job's TENSORs."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import numpy as np

from crossplace.kernels.case import Tensor
from crossplace.kernels.dtypes import BFLOAT16, INTEGERS, DType, cast, round_to
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.layouts import can_hold
from crossplace.kernels.random import Fill
from crossplace.service.config import Limits
from crossplace.service.schemas.job import TensorSpec

_FILL_FIELDS = {
    "uniform": ("low", "high"),
    "normal": ("mean", "std"),
    "constant": ("value",),
    "integers": ("low", "high"),
}


def check_size(shape: Shape, limits: Limits, what: str = "") -> None:
    if len(shape) > limits.max_nesting:
        raise Refused("", f"{what}{len(shape)} axes pass the limit of {limits.max_nesting} (max_nesting)")
    if math.prod(max(n, 1) for n in shape) > limits.max_elements:
        limit = f"{limits.max_elements:,} elements in a tensor (max_elements)"
        raise Refused("", f"{what}shape {list(shape)} passes the limit of {limit}")


def read_tensor(spec: TensorSpec, dtype: str, key: tuple[int, str], limits: Limits, *, as_is: bool = False) -> Tensor:
    """Read a tensor and round it to `dtype`. With `as_is`, a .npy file keeps its own. A fill is not drawn yet."""
    given = [field for field in ("data", "shape", "npy") if getattr(spec, field) is not None]
    if len(given) != 1:
        raise Refused(
            "", f"a tensor needs exactly one of data, shape and npy; this has {' and '.join(given) or 'none'}"
        )
    kind = spec.fill or ("integers" if dtype in INTEGERS else "uniform")
    usable = ("fill", *_FILL_FIELDS[kind]) if spec.shape is not None else ()
    for field in ("fill", "low", "high", "mean", "std", "value"):
        if getattr(spec, field) is not None and field not in usable:
            raise Refused(field, f"does not go with {f'the fill {kind}' if usable else given[0]}")
    if spec.shape is not None:
        check_size(tuple(spec.shape), limits)
        return Tensor(tuple(spec.shape), DType(dtype), spec.layout, _fill(spec, kind, dtype), key)

    values = _from_list(spec.data) if spec.npy is None else _from_npy(spec.npy, dtype, limits)
    check_size(values.shape, limits)
    if not (as_is and spec.npy is not None) or _stands_for_bfloat16(values, dtype):
        values = _converted(values, dtype)
    if not can_hold(values, spec.layout):
        where = "along an axis" if spec.layout == "broadcast" else "wherever elements share memory"
        raise Refused("layout", f"{spec.layout} needs values that repeat {where}")
    return Tensor.of(values, spec.layout)


def _fill(spec: TensorSpec, kind: str, dtype: str) -> Fill:
    if dtype in INTEGERS and kind in ("uniform", "normal"):
        raise Refused("fill", f"this tensor holds {dtype}: use the fill integers or constant")
    if kind == "constant":
        if spec.value is None:
            raise Refused("value", "the fill constant needs a value")
        _converted(_from_list(spec.value), dtype)
        return Fill("constant", spec.value)
    defaults: Any = {"uniform": (-1, 1), "normal": (0, 1), "integers": (0, None)}[kind]
    first, second = (d if getattr(spec, f) is None else getattr(spec, f) for f, d in zip(_FILL_FIELDS[kind], defaults))
    if second is None:
        if spec.fill:
            raise Refused("high", "the fill integers needs high, which is exclusive")
        raise Refused("high", f"this tensor holds {dtype}: give high, which is exclusive, or the values as data")
    if not all(abs(bound) < 1e300 for bound in (first, second)):
        raise Refused(_FILL_FIELDS[kind][1], "the parameters of a fill must be finite")
    if kind == "normal":
        if second < 0:
            raise Refused("std", "must not be negative")
        return Fill("normal", first, second)
    if first > second or (kind == "integers" and first == second):
        raise Refused("high", f"must be above low, which is {first}")
    if kind == "uniform":
        return Fill("uniform", first, second)
    integer = dtype if dtype in INTEGERS else "int64"
    _converted(_from_list([first, second - 1]), integer)
    return Fill("integers", int(first), int(second))


def _from_list(data: Any) -> Array:
    try:
        kinds = set(map(type, np.array(data, object).ravel()))
        values = np.array(data, np.float64 if str in kinds else None)  # as text, each would be as wide as the widest
        if values.dtype.kind == "O" or type(None) in kinds:
            raise ValueError("an entry is null, an object, or too large")
        if values.dtype.kind in "Uf" or not values.size:
            values = np.array(data, np.float64)
    except (ValueError, OverflowError) as error:
        fix = 'give numbers, "nan", "inf" or "-inf", in rows of equal length'
        raise Refused("data", f"{fix} ({str(error)[:200]})") from None
    return values


def _from_npy(text: str, dtype: str, limits: Limits) -> Array:
    try:
        file = io.BytesIO(base64.b64decode("".join(text.split()), validate=True))
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, _, stored = read_header(file)
    except Exception as error:  # NumPy reads a header with Python's parser, which fails in many ways
        raise Refused("npy", f"is not a .npy file in base64: {_other_format(text) or str(error)[:200]}") from None
    check_size(shape, limits)
    raw_bfloat16 = stored == np.dtype("V2") and dtype == "bfloat16"  # what np.save makes of ml_dtypes.bfloat16
    if stored.kind not in "fiub" and not raw_bfloat16:
        raise Refused("npy", f"holds {str(stored)[:80]}: only arrays of plain numbers are read, and never pickles")
    if min(shape, default=0) < 0 or math.prod(shape) * stored.itemsize > len(file.getbuffer()) - file.tell():
        raise Refused("npy", f"is cut short: it does not hold the shape {list(shape)} that its header names")
    file.seek(0)
    values = np.lib.format.read_array(file, allow_pickle=False)
    if raw_bfloat16:
        return values.view(BFLOAT16.numpy)
    values = values.astype(stored.newbyteorder("="), copy=False)
    if stored.kind in "iu" and stored.itemsize == 2 and dtype == "bfloat16":  # as Paddle and PyTorch give its bits
        return values.view(BFLOAT16.numpy)
    if values.dtype == np.uint16 and dtype == "float16":
        fix = 'save them as `.view("float16")` or as `.astype("float16")`'
        raise Refused("npy", f"holds uint16, which may be float16's bits or numbers: {fix}")
    return values


def _other_format(text: str) -> str | None:
    try:
        start = base64.b64decode(text[:12])
    except ValueError:
        return None
    name = "a .npz or .pt file" if start.startswith(b"PK") else "a .safetensors file" if start[8:] == b"{" else None
    return name and f"it is {name}, which only the command line reads, as a tensor's `file`"


def _stands_for_bfloat16(values: Array, dtype: str) -> bool:
    """A .npy file cannot name bfloat16, so float32 that holds only such values will do."""
    narrow = dtype == "bfloat16" and values.dtype == np.float32
    return narrow and np.array_equal(round_to(values, BFLOAT16), values, equal_nan=True)


def _converted(values: Array, dtype: str) -> Array:
    converted = cast(values, dtype)
    if dtype in INTEGERS and not np.array_equal(converted, values):
        raise Refused("", f"holds {dtype}, which {values[converted != values].flat[0]} is not")
    return converted
