"""Ops that have a kernel and no formula. Their graphs give names and shapes, but cannot be evaluated."""

from __future__ import annotations

import inspect
import json
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from crossplace.kernels.case import Case, Tensor
from crossplace.kernels.declare import Op
from crossplace.kernels.dtypes import FLOAT, DType
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Node, Primitive, make
from crossplace.kernels.opaque_kernel import OpaqueKernel
from crossplace.kernels.program import Apply, Program
from crossplace.kernels.user_files import load_file

Probe = Callable[[Case], Array]  # the kernel's forward result, or None if it crashes
callers: dict[tuple[str, str], Callable[..., Any]] = {}  # by source: how its kernels are called with NumPy arrays


class Opaque(Primitive):
    def vjp(self, position: int) -> Callable[..., Array]:
        return partial(_gradient, position)


def _gradient(position: int, g: Node, out: Node, *args: Node, path: tuple[int, ...]) -> Node:
    return make(OPAQUE, [*args, g], args[position].shape, FLOAT, path=(*path, position))


def _no_formula(*_: Array, **__: Any) -> Array:
    raise NotImplementedError("this op has no formula, so only its own kernel can run it")


OPAQUE = Opaque("opaque", _no_formula)


@cache
def opaque_op(signature: OpaqueKernel, probe: Probe | None = None) -> Op:
    """The result's shape is learnt by running the kernel: through `probe`, or in this process if there is none."""

    def formula(*args: Node, **attrs: Any) -> Node:
        attrs = {name: value.known() if isinstance(value, Node) else value for name, value in attrs.items()}
        arrays = [np.ones(arg.shape, signature.dtypes[0]) for arg in args]
        if probe is None:
            kernel = getattr(load_file(*signature.source), signature.name)
            out = callers.get(signature.source, operator.call)(kernel, *arrays, **attrs)
            if isinstance(out, tuple | list):
                raise Refused("op", f"{signature.name} has no formula, so it must return one array")
        else:
            step = Apply(declared, signature.inputs, (), tuple(attrs.items()))
            program = Program((step,), tuple((name, arg.shape, FLOAT) for name, arg in zip(signature.inputs, args)))
            out = probe(Case(program, DType(signature.dtypes[0]), dict(zip(signature.inputs, map(Tensor.of, arrays)))))
        return make(OPAQUE, args, np.shape(out), FLOAT, path=())

    parameter = inspect.Parameter
    formula.__doc__ = "It has no formula: its gradients are checked against differences of its own kernel."
    formula.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter(name, parameter.POSITIONAL_ONLY) for name in signature.inputs]
        + [parameter(name, parameter.KEYWORD_ONLY, default=value) for name, value in signature.defaults]
    )
    formula.__annotations__ = {}
    declared = Op(
        signature.name, formula, example=json.loads(signature.example), source=signature.source, opaque=signature
    )
    return declared
