"""`astype`, and NumPy's rules for the type of a step whose arguments are narrower than the job's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crossplace.kernels.dtypes import BOOL, FLOAT, FLOAT32, FLOAT64, INTEGER, NARROW_FLOATS, DType
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Node, unsupported
from crossplace.kernels.primitives import casts
from crossplace.kernels.primitives.elementwise import as_float

_PLAIN = frozenset({FLOAT, INTEGER, BOOL})


def astype(x: Node, dtype: Any, *, copy: bool = True) -> Array:
    """float64 is what `x.dtype` gives, so it stands for the job's own float."""
    to = DType(np.dtype(dtype).name)
    if to is BOOL:
        return x if x.kind == "b" else x != 0
    if to.numpy.kind in "iu" and to != "uint64":
        return casts.to_integer(x, to)
    if to not in (FLOAT32, FLOAT64, *NARROW_FLOATS):
        raise unsupported(f"astype({to})")
    wide = as_float(casts.widened(x))
    if to in NARROW_FLOATS:
        return x if x.element_type is to else casts.to_format(wide, to, to)
    if to is FLOAT64:
        there_and_back = x.primitive is casts.HELD and x.params["to"] is FLOAT32
        return casts.to_format(x.args[0], FLOAT32, FLOAT) if there_and_back else wide
    # Only a float64 job loses anything. Its later steps may be in float32 too, so the rounding goes into the budget.
    return wide if x.kind == "f" and x.element_type is not FLOAT else casts.held(wide, FLOAT32, FLOAT)


def as_result(x: Node) -> Node:
    """A float is returned in the job's dtype, and an integer in its own."""
    if x.kind == "f" and x.element_type.numpy.itemsize == 1:
        raise Refused("op", f"a result cannot be {x.element_type}: cast it back with .astype(np.float32)")
    return casts.widened(x) if x.kind == "f" else x


def typed(function: Callable[..., Array], *, rounds: bool, keeps_integer_type: bool) -> Callable[..., Array]:
    """Make a function work in the wide types, and then give its result the type that NumPy would."""

    def call(*args: Any, **options: Any) -> Array:
        for arg in args:
            if type(arg) in (list, tuple) or (type(arg) is Node and arg.element_type not in _PLAIN):
                break
        else:
            return function(*args, **options)
        types = set(_types(args))
        result = function(*map(_widened, args), **options)
        if type(result) is not Node or result.kind == "b" or not types:
            return result
        if result.kind == "i":
            to = DType(np.result_type(*(each.numpy for each in types)).name)
            return casts.to_integer(result, to) if keeps_integer_type and to.is_integer else result
        wide, *others = {each for each in types if each.kind == "f" or each.numpy.itemsize > 1} or {FLOAT}
        if others or wide not in NARROW_FLOATS:
            return result
        return (casts.held if rounds else casts.to_format)(result, wide, wide)

    return call


def _types(args: Any) -> Iterator[DType]:
    """Python's numbers take the type of what they meet, and so do attributes."""
    for arg in args:
        if isinstance(arg, list | tuple):
            yield from _types(arg)
        elif isinstance(arg, Node):
            if arg.kind != "b" and (arg.shape or not arg.is_constant):
                yield arg.element_type
        elif isinstance(arg, np.ndarray | np.generic) and arg.dtype != bool:
            yield DType(arg.dtype.name)


def _widened(arg: Any) -> Any:
    if type(arg) in (list, tuple):
        return type(arg)(map(_widened, arg))
    return casts.widened(arg) if isinstance(arg, Node) else arg
