"""Other values for a custom op's attributes."""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crossplace.kernels.attributes import Attribute, validated
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.inference.example import Example, Forward
from crossplace.kernels.graph import LITERAL

_PAST_A_BLOCK = 67
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def candidates(example: Example, attribute: Attribute) -> list[Any]:
    """The usual value comes first. The others fit the annotation, but the formula may still refuse them."""
    usual, found = example.attrs[attribute.name], []
    for value in _others(example, attribute, usual):
        try:
            found.append(validated(attribute, value))
        except Refused:
            continue
    return list(dict.fromkeys([usual, *found]))


def _others(example: Example, attribute: Attribute, usual: Any) -> Iterator[Any]:
    types = list(_parts(attribute.annotation))
    words = [word for part in types if typing.get_origin(part) is typing.Literal for word in typing.get_args(part)]
    yield from words
    if type(None) in types or attribute.default is None:
        yield None
    if words:
        return
    if isinstance(usual, bool) or (usual is None and bool in types):
        yield from (False, True)
    elif isinstance(usual, float) or float in types:
        yield from _floats(example, attribute.name, usual or 0.0)
    elif isinstance(usual, int) or (usual is None and int in types):
        yield from _integers(example, attribute.name, 2 if usual is None else usual)
    elif usual is None and attribute.annotation is Any:  # small integers serve as a size and as a factor
        yield from (2, 3)
    elif isinstance(usual, tuple) and usual and all(type(n) is int for n in usual):
        for position, n in enumerate(usual):
            yield from ((*usual[:position], other, *usual[position + 1 :]) for other in (n + 1, max(n, 1) + 2))


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    if typing.get_origin(annotation) not in (typing.Literal, tuple, list):
        for part in typing.get_args(annotation):
            yield from _parts(part)


def _floats(example: Example, name: str, usual: float) -> Iterator[float]:
    yield from (float(f"{usual * 0.37:.12g}") or 0.37, 0.25)
    # A formula that takes another branch at 0 has a feature that 0 switches off.
    off, on = _traced(example, name, 0.0), _traced(example, name, usual or 0.25)
    if off and on and len(off.nodes) < len(on.nodes) - 1:
        yield 0.0


def _integers(example: Example, name: str, usual: int) -> Iterator[int]:
    """A negative number is tried only where the formula expects one: as an axis, or as a value that it tests for."""
    if name == "dim" or name.endswith("axis"):
        rank = max(map(len, example.shapes.values()))
        yield from range(-rank, rank)
        return
    tested_for: list[int] = []
    _traced(example, name, _watched(usual, tested_for))
    if -1 in tested_for:
        yield -1
    yield from (usual, usual + 1, usual - 1, 2 * usual) if usual > 0 else (2, 3)
    yield 1
    some = _traced(example, name, max(usual, 2))
    # A number of bits, or anything else that a factor is computed from, has no meaning at 0 unless it is tested for.
    if tested_for or _floats_of(some) == _floats_of(_traced(example, name, max(usual, 2) + 1)):
        yield 0
    if _same_graph(_traced(example, name, _PAST_A_BLOCK), some):
        yield _PAST_A_BLOCK  # It moves a mask's edge, and changes no shape and no factor.


def _traced(example: Example, name: str, value: Any) -> Forward | None:
    try:
        return example.trace(example.shapes, {name: value})
    except Refused:
        return None


def _same_graph(first: Forward | None, second: Forward | None) -> bool:
    """Compare the steps, their shapes and their floats."""
    steps = [[(node.primitive, node.shape) for node in each.nodes] for each in (first, second) if each]
    return len(steps) == 2 and steps[0] == steps[1] and _floats_of(first) == _floats_of(second)


def _floats_of(forward: Forward | None) -> list[bytes]:
    literals = (node for node in (forward.nodes if forward else ()) if node.primitive is LITERAL and node.kind == "f")
    return [np.asarray(node.params["value"]).tobytes() for node in literals]


def _watched(value: int, tested_for: list[int]) -> int:
    """Give an integer that notes the numbers that it is compared with."""

    def comparison(compare: Callable[[int, int], bool]) -> Callable[[int, object], Any]:
        def noted(self: int, other: object) -> Any:
            if not isinstance(other, int):
                return NotImplemented
            # `n > 0` and `n < 0` tell the negative numbers from the rest. `n == 0` does not.
            tested_for.append(-1 if other == 0 and compare not in (operator.eq, operator.ne) else int(other))
            return compare(value, int(other))

        return noted

    methods: dict[str, Any] = {f"__{how}__": comparison(getattr(operator, how)) for how in _COMPARISONS}
    watched: int = type("Watched", (int,), methods | {"__hash__": int.__hash__})(value)
    return watched
