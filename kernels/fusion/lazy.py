"""An array that records what is done to it, and is computed only when something needs its memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from crossplace.kernels.fusion.expressions import BOOLEAN, EXPRESSIONS
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.summation import tiled_sum

SMALL = 2**15  # elements; below this NumPy is as fast
_SHORT_ROW = 8


@dataclass
class Session:
    """Code that asks whether any element is special (NaN, near a kink…) is answered before anything is computed.

    A speculative session assumes that none is, and checks these guards afterwards. Any other session assumes that
    some are, which is always right but slower.
    """

    xp: ModuleType
    speculative: bool
    compute: Callable[[Sequence[Lazy]], None]
    undoes_roots: bool  # only where factors can be squared one by one without leaving float64's range
    guards: list[Lazy] = field(default_factory=list)  # masks that were taken to be all false
    made: WeakValueDictionary[Any, Lazy] = field(default_factory=WeakValueDictionary)


session: ContextVar[Session] = ContextVar("session")
_numbers = itertools.count()


class Lazy(NDArrayOperatorsMixin):
    """`op` is in EXPRESSIONS, or is "row_sum", "row_max" or "column_sum" about the axis `split`, or "call"."""

    __array_priority__ = 1000
    __hash__ = object.__hash__
    sums_in_tiles = True

    def __init__(
        self, op: str, args: tuple[Any, ...], shape: Shape, dtype: Any, function: Any = None, split: int = 0
    ) -> None:
        self.op, self.args, self.shape, self.dtype = op, args, shape, np.dtype(dtype)
        self.function, self.split = function, split  # `function` computes it from plain arrays
        self.ndim, self.size, self.number = len(shape), math.prod(shape), next(_numbers)
        self.data: Array = None

    def hold(self, data: Array) -> Lazy:
        self.data, self.args = data, ()
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        if dtype == self.dtype:
            return self
        if dtype in (np.float64, np.float32):
            op = "same" if dtype == np.float64 else "single"
            return _made(op, (self,), self.shape, dtype, lambda x: x.astype(dtype))
        return _now(lambda x: x.astype(dtype), self)

    def reshape(self, *shape: Any) -> Array:
        if self.data is not None or -1 in (sizes := tuple(shape[0]) if len(shape) == 1 else shape):
            return _now(lambda x: x.reshape(*shape), self)
        return Lazy("call", (self,), sizes, self.dtype, lambda x: x.reshape(sizes))

    def sum(self, axis: Any, keepdims: bool) -> Array:
        return _reduced(self.astype(np.float64), "sum", axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Array:
        return _reduced(self, "max", axis, keepdims)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return partial(_now, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), self)

    def __getitem__(self, key: Any) -> Array:
        return _now(lambda x, key: x[key], self, key)

    def __bool__(self) -> bool:
        return bool(realize(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc.__name__ in EXPRESSIONS:
            return _elementwise(ufunc.__name__, ufunc, args)
        return _now(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return _elementwise("where", function, args)
        if function is np.broadcast_to:
            return _stretched(*args)
        if function in (np.zeros_like, np.ones_like) and not kwargs:
            constant = session.get().xp.asarray(function is np.ones_like, args[1] if args[1:] else self.dtype)
            return _stretched(_leaf(constant), self.shape)
        return _now(function, *args, **kwargs)


def lazy(x: Array) -> Array:
    """Wrap x as a Lazy if it is a large array of floats or bools. (The kind of bfloat16 is V.)"""
    large = getattr(x, "size", 0) >= SMALL and not isinstance(x, Lazy) and x.dtype.kind in "fbV"
    return _leaf(x) if large else x


def realize(x: Any) -> Any:
    if isinstance(x, list | tuple):
        if waiting := [part for part in x if isinstance(part, Lazy) and part.data is None]:
            session.get().compute(waiting)
        return type(x)(map(realize, x))
    if isinstance(x, Lazy) and x.data is None:
        session.get().compute([x])
    return x.data if isinstance(x, Lazy) else x


def assume_none(mask: Lazy) -> bool:
    """Say whether to go on as if the mask were all false."""
    current = session.get()
    if current.speculative:
        current.guards.append(mask)
    return current.speculative


def eagerly(function: Callable[..., Array], *args: Array, **params: Any) -> Array:
    """Call code that needs real arrays."""
    return _now(function, *args, **params) if any(isinstance(arg, Lazy) for arg in args) else function(*args, **params)


def _now(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = function(*realize(args), **{name: realize(value) for name, value in kwargs.items()})
    return tuple(map(lazy, result)) if isinstance(result, tuple) else lazy(result)


def _leaf(x: Array) -> Lazy:
    if 0 in x.strides and (core := x[tuple(slice(None if step else 1) for step in x.strides)]).size < x.size:
        return _stretched(_leaf(core), x.shape)
    x = x if x.dtype in (np.float32, np.float64, np.bool_) else x.astype(np.float32 if x.itemsize == 2 else np.float64)
    return Lazy("data", (), x.shape, x.dtype).hold(x)


def _stretched(x: Lazy, shape: Shape) -> Lazy:
    return _made("same", (x,), tuple(shape), x.dtype, partial(np.broadcast_to, shape=shape))


def _made(op: str, args: tuple[Any, ...], shape: Shape, dtype: Any, function: Any, split: int = 0) -> Lazy:
    operands = ((a.number,) if isinstance(a, Lazy) else repr(a) for a in args)  # as numbers, 0.0 equals -0.0
    key = (op, shape, split, np.dtype(dtype).char, *operands)
    made = session.get().made
    found = made.get(key)
    if found is None:
        found = made[key] = Lazy(op, args, shape, dtype, function, split)
    return found


def _operand(x: Any) -> Any:
    if isinstance(x, Lazy | bool | float):
        return x
    if getattr(x, "ndim", 0):
        return _leaf(x)
    return bool(x) if getattr(x, "dtype", None) == np.bool_ else float(x)


def _elementwise(op: str, function: Any, given: Sequence[Any]) -> Array:
    args = tuple(map(_operand, given))
    if op == "square" or (op == "multiply" and args[0] is args[1]):
        return _squared(args[0])
    logical = all(a.dtype.kind == "b" if isinstance(a, Lazy) else isinstance(a, bool) for a in args)
    op = "logical_or" if logical and op == "add" else op
    shapes = {a.shape for a in args if isinstance(a, Lazy)}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return _made(op, args, shape, np.bool_ if op in BOOLEAN or (logical and op == "where") else np.float64, function)


def _squared(x: Lazy) -> Array:
    """Errors are added in squares at every step, so most roots are taken only to be undone."""
    if x.op == "absolute" and x.args:
        return _squared(x.args[0])
    if _is_root(x):
        first, *second = (
            (_squared(a) if isinstance(a, Lazy) else a * a for a in x.args) if x.op == "multiply" else x.args
        )
        return first * second[0] if second else first
    return _made("square", (x,), x.shape, np.float64, np.square)


def _is_root(x: Any, depth: int = 3) -> bool:
    if not isinstance(x, Lazy) or not x.args or not session.get().undoes_roots:
        return False
    return x.op == "sqrt" or (
        depth > 0 and x.op in ("multiply", "absolute") and any(_is_root(a, depth - 1) for a in x.args)
    )


def _reduced(x: Lazy, how: str, axis: Any, keepdims: bool) -> Array:
    """Trailing axes are reduced within a row's loop, and leading ones are summed across rows. NumPy does the rest."""
    if not keepdims:
        return _now(lambda x: getattr(x, how)(axis), x)
    axes = {a % x.ndim for a in (axis if isinstance(axis, tuple) else [axis])}
    kept = [a for a in range(x.ndim) if a not in axes and x.shape[a] > 1]
    first, split = (kept[0], kept[-1] + 1) if kept else (0, 0)

    def over(op: str, x: Lazy, axes: Sequence[int], split: int = 0) -> Lazy:
        shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape))
        function = partial(_reduce, how, tuple(axes))
        return (
            Lazy(op, (x,), shape, x.dtype, function)
            if op == "call"
            else _made(op, (x,), shape, x.dtype, function, split)
        )

    if math.prod(x.shape[split:]) >= _SHORT_ROW:
        x = over(f"row_{how}", x, range(split, x.ndim), split)
    elif how == "sum" and first and math.prod(x.shape[first:]) >= _SHORT_ROW:
        x = over("column_sum", x, range(first), first)
    left = [a for a in sorted(axes) if x.shape[a] > 1]
    return over("call", x, left) if left else x


def _reduce(how: str, axes: tuple[int, ...], x: Array) -> Array:
    return tiled_sum(x, axes) if how == "sum" else x.max(axes, keepdims=True)
