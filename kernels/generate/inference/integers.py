"""What each integer input is for, and valid values for it. The formula gives the role, and the example its details."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from crossplace.kernels import values
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.inference.bounds import Bounds, from_integers, ignored_values
from crossplace.kernels.generate.inference.example import Example, Forward, Given, inputs_of
from crossplace.kernels.graph import Array, Node, Shape, Trait, ancestors
from crossplace.kernels.primitives.integers import INTEGER_STEP
from crossplace.kernels.primitives.reductions import MAX
from crossplace.kernels.primitives.shapes import SLICE
from crossplace.kernels.random import Stream

Kind = Literal["numbers", "mask", "indices", "distinct", "distinct in a row", "lengths", "offsets", "counts"]
_PARTS = ("even parts", "random", "one long part", "an empty part")
_PATTERNS: dict[Kind, Sequence[str]] = {
    "numbers": ("random", "all the same", "first and last"),
    "mask": ("all the same", "random", "left padding", "right padding"),
    "indices": values.PATTERNS,
    "distinct": ("distinct", "in order", "random"),
    "distinct in a row": ("distinct", "in order", "random"),
    "lengths": ("full", "random", "all the same", "first and last", "an empty part"),
    "offsets": _PARTS,
    "counts": _PARTS,
}


@dataclass(frozen=True)
class Role:
    name: str
    kind: Kind
    usual: range  # where the formula sets no bound
    slack: Mapping[int, float]
    ignored: tuple[int, ...] = ()  # values of the example that stand for no entry
    total: tuple[str, int] | None = None  # the input and the axis that offsets or counts cut into parts
    from_zero: bool = False  # of offsets
    in_order: bool = False  # of indices

    @property
    def patterns(self) -> Sequence[str]:
        return (*_PATTERNS[self.kind], *(("special", "all special") if self.ignored else ()))

    @property
    def may_repeat(self) -> bool:
        return self.kind in ("numbers", "mask", "indices", "lengths")

    def draw(self, stream: Stream, pattern: str, forward: Forward, others: Mapping[str, Array]) -> Array:
        shape = forward.inputs[self.name].shape
        if self.kind == "mask":
            return _mask(stream, shape, pattern)
        if self.total:
            return self._parts(stream, shape, pattern, forward.inputs[self.total[0]].shape[self.total[1]])
        span = self.usual
        if self.kind != "numbers":
            span = Bounds(forward, self.name).span(self.usual.start, others, self.slack) or span
        if self.kind in ("offsets", "counts"):
            return self._parts(stream, shape, pattern, span[-1] * (shape[-1] if self.kind == "counts" else 1))
        if self.kind == "lengths":
            return _lengths(stream, shape, pattern, span)
        special = pattern in ("special", "all special")
        if self.kind in ("indices", "numbers"):
            drawn = span.start + values.indices(stream, shape, len(span), "random" if special else pattern, ())
            drawn = np.sort(drawn) if self.in_order else drawn
        else:
            drawn = _distinct(stream, shape, pattern, span, shape[-1] if "row" in self.kind else math.prod(shape))
        if special:
            ignored = ignored_values(forward, self.name) or self.ignored
            every = 1 if pattern == "all special" else 2
            drawn = np.where(np.arange(drawn.size).reshape(shape) % every == 0, ignored[0], drawn)
        return drawn

    def _parts(self, stream: Stream, shape: Shape, pattern: str, total: int) -> Array:
        count = shape[-1] - self.from_zero
        if count < 1:
            raise Refused("inputs", f"{self.name} has no part")
        rows = [_partition(stream, count, total, pattern) for _ in range(math.prod(shape[:-1]))]
        if self.kind == "offsets":
            rows = [np.cumsum([0, *row] if self.from_zero else row) for row in rows]
        return np.array(rows, np.int64).reshape(shape)


def role_of(example: Example, name: str) -> Role:
    forward, given = example.forward, example.given[name]
    bounds, data = Bounds(forward, name), given.values
    tested_for = ignored_values(forward, name)
    real = data[(data >= 0) & ~np.isin(data, [n for n in tested_for if n > 1])]
    least = int(real.min()) if real.size else 0
    # A comparison that the example goes far past, such as one with a window's edge, bounds nothing.
    excess = bounds.excess(example.values | {name: np.where(np.isin(data, real), data, least)})
    slack = {position: math.inf if over > 1 else over for position, over in enumerate(excess)}
    usual = range(least, max(int(real.max(initial=0)), least) + 1)
    if ordered := _ordered(example, name, bounds, usual, slack):
        return ordered
    others = {other: np.full_like(x, max(x.min(initial=0), 0)) for other, x in example.values.items()}
    if not data.size or bounds.span(least, others, slack) is None:
        numbers = _numbers(forward, name, given)
        return Role(name, "mask" if numbers == range(2) and data.ndim else "numbers", numbers, slack)
    ignored = tuple(dict.fromkeys([*tested_for, *data[data < 0].tolist()]))
    if not all(comparison.picks for comparison in bounds.comparisons):
        return Role(name, "lengths", usual, slack)
    picks, kept = [comparison.node for comparison in bounds.comparisons], real.size > 1 and given.written_out
    if kept and len(np.unique(real)) == real.size:
        # A formula that counts its hits writes to those rows, and a kernel that writes to a row twice keeps either.
        writes = any(_axes_summed(forward, node) for node in picks)
        if writes or (real.size > 2 and len(usual) == real.size and not least and (np.diff(real) < 0).any()):
            return Role(name, "distinct", usual, slack, ignored)
    if kept and picks and data.ndim > 1 and data.shape[-1] > 1 and np.diff(np.sort(data)).all():
        return Role(name, "distinct in a row", usual, slack, ignored)
    segments = bool(kept and picks and data.ndim == 1 and np.diff(data).min() == 0 and data.size > 3)
    return Role(name, "indices", usual, slack, ignored, in_order=segments)


def _ordered(example: Example, name: str, bounds: Bounds, usual: range, slack: Mapping[int, float]) -> Role | None:
    """Offsets rise, and counts add up. Either cuts an axis into parts."""
    forward, data = example.forward, example.values[name]
    if not data.ndim or data.shape[-1] < 2 or not data.size or data.min() < 0:
        return None

    def axis_of_size(totals: Array) -> tuple[str, int] | None:
        axes = ((other, axis, n) for other, shape in example.shapes.items() for axis, n in enumerate(shape))
        return next(((other, axis) for other, axis, n in axes if other != name and (totals == n).all()), None)

    limits = [comparison for comparison in bounds.comparisons if not comparison.picks]
    summed = any(step.params.get("name") == "cumsum" for found in limits for step in ancestors([found.integers]))
    if summed:
        return Role(name, "counts", range(int(data.sum(-1).max()) + 1), slack, total=axis_of_size(data.sum(-1)))
    if np.diff(data).min() < 0 or not example.given[name].written_out:
        return None
    sliced = any(user.primitive is SLICE and user.shape[-1] == data.shape[-1] - 1 for user in _users(forward, name))
    searched = any(data.shape[-1] in _axes_summed(forward, found.node) for found in limits)
    from_zero, total = not data[..., 0].any(), axis_of_size(data[..., -1])
    if sliced or searched or (limits and from_zero and total):
        return Role(name, "offsets", usual, slack, total=total, from_zero=from_zero)
    return None


def _users(forward: Forward, name: str) -> list[Node]:
    return forward.users[forward.inputs[name].number]


def _axes_summed(forward: Forward, comparison: Node) -> set[int]:
    """Give the sizes of the axes along which this comparison's hits are counted, with no float among the terms."""
    found = set()
    for node in forward.nodes:
        counts = Trait.SUM in node.primitive.traits or node.primitive is MAX or "keepdims" in node.params
        if counts and from_integers(node) and comparison in set(ancestors([node])):
            found |= {before for before, after in zip(node.args[0].shape, node.shape) if after < before}
    return found


def _numbers(forward: Forward, name: str, given: Given) -> range:
    """Data shows only some of the values. Those that are taken apart into bits get all the bits of the largest."""
    low, high = int(given.low), int(given.high)
    if not given.written_out:
        return range(low, high + 1)
    steps = (
        node.params["name"] for node in forward.nodes if node.primitive is INTEGER_STEP and name in inputs_of(node)
    )
    if any(step.startswith(("bitwise", "right_shift")) for step in steps):
        top = 1 << max(high, -low - 1).bit_length()
        return range(-top if low < 0 else 0, top)
    return range(min(low, 0 if high <= 1 else 1), high + 1)


def _mask(stream: Stream, shape: Shape, pattern: str) -> Array:
    """Ones, with zeros among them. Each row keeps a one."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    at = stream.integers(rows, 0, max(length, 1)).reshape((*shape[:-1], 1))
    if pattern == "random":
        kept = (stream.unit(rows * length).reshape(shape) < 0.5) | (np.arange(length) == at)
    elif pattern == "all the same":
        kept = np.ones(shape, bool)
    else:
        at.reshape(-1)[:1] = length - 1
        kept = (np.arange(length) >= at)[..., :: 1 if pattern == "left padding" else -1]
    return kept.astype(np.int64)


def _lengths(stream: Stream, shape: Shape, pattern: str, span: range) -> Array:
    if pattern == "full":
        return np.full(shape, span[-1], np.int64)
    filled = span[1:] if span.start == 0 and len(span) > 1 else span
    drawn = filled.start + values.indices(stream, shape, len(filled), pattern, ())
    if pattern == "an empty part":
        return np.where(np.arange(drawn.size).reshape(shape) % 3 == 0, span.start, drawn)
    return drawn


def _distinct(stream: Stream, shape: Shape, pattern: str, span: range, in_a_row: int) -> Array:
    if in_a_row > len(span):
        raise Refused("inputs", f"{in_a_row} indices cannot differ among {len(span)}")
    rows = math.prod(shape) // max(in_a_row, 1)
    if pattern in ("distinct", "in order"):
        drawn = np.tile(values.indices(stream, (in_a_row,), len(span), pattern, ()), (rows, 1))
    else:
        drawn = np.argsort(stream.unit(rows * len(span)).reshape(rows, len(span)))[:, :in_a_row]
    return (span.start + drawn).reshape(shape)


def _partition(stream: Stream, count: int, total: int, pattern: str) -> Array:
    """Give `count` lengths that add up to `total`. None is 0 unless the pattern or the total calls for it."""
    if pattern == "an empty part" and count > 1:
        return np.insert(_partition(stream, count - 1, total, "random"), stream.integers(1, 0, count), 0)
    if pattern == "even parts" or total <= count:
        return np.diff(np.arange(count + 1) * total // count)
    spare = total - count
    if pattern == "one long part":
        return 1 + spare * (np.arange(count) == stream.integers(1, 0, count))
    return 1 + np.diff([0, *np.sort(stream.integers(count - 1, 0, spare + 1)), spare])
