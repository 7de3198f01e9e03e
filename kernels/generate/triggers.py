"""What a shrinker could not simplify, in words."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from crossplace.kernels.case import Case
from crossplace.kernels.choices import Key, axis_key

_VALUES = {
    "positive": "is all positive",
    "negative": "is all negative",
    "moderate": "has values beyond ±2",
    "small": "has small values",
    "tiny": "has tiny values",
    "large": "has large values",
    "huge": "has huge values",
    "large mean": "has a large mean",
    "far below zero": "is far below zero",
    "rows of different scale": "has rows of different scale",
    "outlier": "has an outlier",
    "late outlier": "ends in an outlier",
    "constant": "is constant",
    "some zeros": "has zeros",
    "all zeros": "is all zeros",
    "ties": "has ties or round numbers",
    "nan": "has a NaN",
    "large constant": "is constant and large",
    "-inf": "has -inf",
    "left padding": "starts with -inf",
    "right padding": "ends in -inf",
    "lowest": "has the lowest finite number",
    "lowest left padding": "starts with the lowest finite number",
    "masked rows": "has a row that is all -inf",
}
_INDICES = {
    "random": "is not in order or has repeats",
    "repeated": "has repeats",
    "all the same": "has repeats",
    "first and last": "names the first and last entries",
    "full": "is full",
    "even parts": "gives parts of equal length",
    "one long part": "gives one long part",
    "an empty part": "has an empty part",
    "left padding": "starts with zeros",
    "right padding": "ends in zeros",
    "in order": "is in ascending order",
    "negative": "has negative entries",
    "special": "has the padding or ignored value",
    "all special": "has only the padding or ignored value",
}
_LAYOUTS = {
    "broadcast": "has a stride of 0",
    "channels_last": "is channels-last",
    "inner_transposed": "has its last two axes swapped",
    "outer_transposed": "has the two axes before its last swapped",
    "sliced": "has gaps between its rows",
    "offset": "starts at an offset",
    "reversed": "has negative strides",
    "broadcast_last": "has a last stride of 0",
    "broadcast_all": "has only strides of 0",
    "overlapping": "is a view of overlapping windows",
}
# Each of these choices calls for some number of axes, so a trigger that has one leaves the rank out.
_IMPLY_A_RANK = {("attr", "axis"), ("relation", "broadcasting"), *map(axis_key, range(2, 17))}
# An option of several words is a whole statement, such as "x is a vector", except in these choices.
_PHRASE_OPTIONS = {("relation", "the new shape")}


def clauses(needed: Mapping[Key, Any], equal_sizes: Sequence[Key] = ()) -> list[str]:
    """A size of 2 or 3 is most often just what it takes for anything to differ, so it is said last, or not at all."""
    found = [
        _clause(key, value) for key, value in needed.items() if key in essential(needed) and key not in equal_sizes
    ]
    if equal_sizes:
        found.append(" equals ".join(name for _, name in equal_sizes))
    return found or [_clause(key, value) for key, value in needed.items() if key[0] == "size"]


def essential(needed: Mapping[Key, Any]) -> dict[Key, Any]:
    found = {key: value for key, value in needed.items() if key[0] != "size" or not 0 < value <= 3}
    implied = any(key[0] == "layout" or key in _IMPLY_A_RANK for key in needed)
    return {key: value for key, value in found.items() if key[0] != "rank" or not (implied and value)}


def meets(decisions: Mapping[Key, Any], needed: Mapping[Key, Any]) -> bool:
    """Say whether a case has all that a trigger calls for."""
    empty = any(key[0] == "size" and not n for key, n in decisions.items())  # on whichever axis
    return all(
        (decisions.get(key, 0) >= value if value else empty) if key[0] == "size" else decisions.get(key) == value
        for key, value in needed.items()
        if key[0] != "rank" or key in essential(needed)
    )


def _clause(key: Key, value: Any) -> str:
    kind, name = key
    match kind:
        case "unused":
            return f"{' and '.join(f'`{name}`' for name in value)} is not asked for"
        case "size" | "count":
            return f"{name} exceeds {value - 1}" if value else f"{name} is 0"
        case "values":
            return f"`{name}` {_VALUES[value]}"
        case "indices":
            return f"`{name}` {_INDICES[value]}"
        case "layout":
            return f"`{name}` {_LAYOUTS.get(value, f'is {value}')}"
        case "frozen":
            return f"{' and '.join(f'`{slot}`' for slot in value)} {'is' if len(value) == 1 else 'are'} frozen"
        case "attr":
            return f"`{name}` is {value if isinstance(value, str) else json.dumps(value)}"
    if value is True:
        return name
    is_statement = isinstance(value, str) and " " in value and key not in _PHRASE_OPTIONS
    return value if is_statement else f"{name} is {list(value) if isinstance(value, tuple) else value}"


def in_a_line(case: Case) -> str:
    """Describe a case in a line, such as "x [2, 2], out@cot [2, 2] transposed; axis=0"."""
    step, parts = case.program.single, []
    assert step is not None
    for name, tensor in case.tensors.items():
        layout = "" if tensor.layout == "contiguous" else f" {tensor.layout}"
        frozen = " frozen" if name in case.program.frozen else ""
        if "@" not in name or layout:
            few = 0 < tensor.array().size <= 4
            values = f" = {', '.join(f'{float(value):.3g}' for value in tensor.array().flat)}" if few else ""
            parts.append(f"{name} {list(tensor.shape)}{layout}{frozen}{values}")
    parts += [
        f"{name}={json.dumps(value)}" for name, value in step.attrs.items() if value != step.op.attributes[name].default
    ]
    return "; ".join(parts)
