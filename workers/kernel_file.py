"""A user's Python file as a place: `tanh`, `tanh_grad`, `tanh_double_grad` and so on, over NumPy arrays."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from crossplace.kernels.bare import bare_op
from crossplace.kernels.case import Tensor
from crossplace.kernels.catalogue import built_in, ops_of_file
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import unknown
from crossplace.kernels.formats import FLOATS, INTEGERS
from crossplace.kernels.layouts import lay_out
from crossplace.kernels.user_files import load_file
from crossplace.workers.bare_kernels import bare_kernels
from crossplace.workers.kernel_place import SUFFIXES, Answer, Call, KernelPlace
from crossplace.workers.place import Description, Place

_HELPERS = (np.ufunc, np.vectorize, BuiltinFunctionType)  # `from math import erf` offers no kernel for erf


class KernelFile(KernelPlace):
    def __init__(self, path: str, digest: str) -> None:
        self.names = vars(load_file(path, digest))
        self.dtypes = _dtypes(self.names.get("DTYPES", FLOATS))
        self.ran = {"file": Path(path).name, "sha256": digest, "numpy": np.__version__}
        self.formulas = ops_of_file(path, digest)
        self.bare = tuple(bare_kernels(self.names, (path, digest), self.dtypes))
        self.candidates = [*built_in().values(), *self.formulas.values(), *map(bare_op, self.bare)]
        self.find_ops(self.candidates)

    def describe(self, name: str) -> Description:
        attributes = {}
        for op in self.candidates:
            if functions := [function for order in range(4) if (function := self.function(op, order))]:
                attributes[op.name] = frozenset(name for f in functions for name in attribute_parameters(f, op))
        about = super().describe(name)
        return dataclasses.replace(about, attributes=attributes, formulas=tuple(self.formulas), bare=self.bare)

    def lookup(self, name: str) -> Callable[..., Any] | None:
        """A formula under `@crossplace.op` is the truth and no kernel; its kernel is NAME_forward."""
        found = [self.names.get(spelling) for spelling in (name, f"{name}_forward")]
        if isinstance(found[0], _HELPERS) and "_grad" not in name and f"{name}_grad" not in self.names:
            del found[0]
        return next((f for f in found if callable(f) and not hasattr(f, "declared_op")), None)

    def call(self, call: Call) -> Answer:
        attrs = named_attrs(call)
        arrays = {name: lay_out(tensor.array(), tensor.layout) for name, tensor in call.arguments.items()}
        returned = call.function(*arrays.values(), **attrs)
        parts = returned if isinstance(returned, tuple | list) else [returned]
        # Copied at once: a kernel may reuse its buffer in the next call.
        return Answer([None if part is None else np.array(part) for part in parts], changed(call.arguments, arrays))


def changed(before: Mapping[str, Tensor], after: Mapping[str, Any]) -> list[str]:
    def bits(array: Any) -> Any:
        return array.view(f"u{array.itemsize}")

    return [name for name, now in after.items() if not np.array_equal(bits(before[name].array()), bits(now))]


def attribute_parameters(function: Callable[..., Any], op: Op) -> dict[str, str]:
    """The attributes that a function's signature names, each with its parameter."""
    parameters = inspect.signature(function).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return {name: name for name in op.attributes}
    return {found: name for name in parameters if (found := op.spelling(name, list(op.attributes)))}


def named_attrs(call: Call) -> dict[str, Any]:
    """A function gets only the cases in which the attributes that it does not name have their defaults."""
    op = call.step.op
    named = attribute_parameters(call.function, op)
    for name, value in call.step.attrs.items():
        if name not in named and value != op.attributes[name].default:
            raise NotImplementedError(f"{op.name}{SUFFIXES[call.order]} takes no attribute {name}")
    return {parameter: call.attrs[name] for name, parameter in named.items()}


def _dtypes(listed: Sequence[Any] | str) -> tuple[str, ...]:
    entries = [listed] if isinstance(listed, str) else listed
    names = tuple(entry.strip().lower() if isinstance(entry, str) else np.dtype(entry).name for entry in entries)
    for name in names:
        if name not in FLOATS + INTEGERS:
            raise unknown("DTYPES", "dtype", name, FLOATS + INTEGERS)
    return names


def open_file(path: str, digest: str) -> Place:
    return KernelFile(path, digest)
