"""The cases of an op that declares none, inferred from its example."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from crossplace.kernels.attributes import Attribute
from crossplace.kernels.choices import Choices, positive
from crossplace.kernels.declare import Op
from crossplace.kernels.graph import Shape
from crossplace.kernels.values import FINITE

_SMOOTH = ("ordinary", "positive", "negative", "some zeros")  # a numeric gradient is accurate on these


def default_cases(op: Op) -> Callable[[Choices], None]:
    """With no example, all inputs have one shape. With one, sizes that are equal in it stay equal."""

    def cases(c: Choices) -> None:
        for attribute in op.attributes.values():
            if options := _options(attribute, op.example_attrs.get(attribute.name, attribute.default)):
                c.attr(attribute.name, options)
        families = _SMOOTH if op.opaque else FINITE
        if not op.example:
            shape = c.shape()
            for slot in op.slots_for(0):
                c.floats(slot.name, shape, families)
            return
        names: dict[int, str] = {}
        for slot, (name, spec) in zip(op.slots_for(len(op.example)), _in_slot_order(op)):
            data = None if isinstance(spec, dict) and "shape" in spec else np.array(_data(spec))
            example: Shape = tuple(spec["shape"]) if data is None else data.shape
            for axis, n in enumerate(example):
                names.setdefault(n, f"axis {axis} of {name}")
            shape = tuple(1 if n == 1 else c.size(names[n], 1) for n in example)
            if slot.kind == "index":
                c.indices(name, shape, int(spec.get("high", 1) if data is None else data.max(initial=0) + 1))
            else:
                low = spec.get("low", -1) if data is None else data.min(initial=1)
                c.floats(name, shape, families, positive if low >= 0 else None)

    return cases


def _data(spec: Any) -> Any:
    return spec["data"] if isinstance(spec, dict) else spec


def _in_slot_order(op: Op) -> list[tuple[str, Any]]:
    example = op.example_inputs()
    return [(slot.name, example[slot.name]) for slot in op.slots_for(len(example))]


def _options(attribute: Attribute, usual: Any) -> list[Any]:
    """Other values of an integer or a list could mean anything, so those keep their usual one."""
    if usual is attribute.default and isinstance(usual, type):
        return []
    if isinstance(usual, bool):
        return [usual, not usual]
    if isinstance(usual, float):
        return list(dict.fromkeys([usual, usual * 0.37 or 0.37, 0.25]))
    words = typing.get_args(attribute.annotation) if typing.get_origin(attribute.annotation) is typing.Literal else ()
    return list(dict.fromkeys([tuple(usual) if isinstance(usual, list) else usual, *words]))
