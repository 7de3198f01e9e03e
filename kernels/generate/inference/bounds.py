"""How large an integer input may be: the formula takes rows at it, or compares it with the positions along an axis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from crossplace.kernels.generate.inference.example import Forward, compute, inputs_of
from crossplace.kernels.graph import Array, Node, ancestors
from crossplace.kernels.primitives.elementwise import equal, greater, greater_equal

_UNBOUNDED = 2**22


@dataclass(frozen=True)
class Comparison:
    """A comparison of integers from the inputs with a row of constants, such as `np.arange(n) < length`."""

    node: Node
    integers: Node
    first: int
    last: int  # the largest value that still makes a difference

    @property
    def picks(self) -> bool:
        return self.node.primitive is equal


def _compared(node: Node) -> Comparison | None:
    if node.primitive not in (equal, greater, greater_equal):
        return None
    for position, (integers, constants) in enumerate((node.args, node.args[::-1])):
        if constants.is_constant and constants.shape and constants.size and from_integers(integers):
            known = np.asarray(constants.known())
            # `position < n` masks nothing only at n = last + 1, and `position <= n` already at n = last.
            strict = node.primitive is (greater_equal if position else greater)
            return Comparison(node, integers, int(known.min()), int(known.max()) + strict)
    return None


def from_integers(node: Node) -> bool:
    return {found.kind for found in inputs_of(node).values()} == {"i"}


def ignored_values(forward: Forward, name: str) -> list[int]:
    """List the numbers that this input is tested for, such as an `ignore_index`."""
    found = []
    for node in (node for node in forward.nodes if node.primitive is equal):
        for integers, constant in (node.args, node.args[::-1]):
            if constant.is_constant and not constant.shape and constant.kind == "i" and _is_only(integers, name):
                found.append(int(constant.known()))
    return found


def _is_only(node: Node, name: str) -> bool:
    """Say whether the node is this input, with no arithmetic done on it."""
    return list(inputs_of(node)) == [name] and all(len(step.args) <= 1 for step in ancestors([node]))


class Bounds:
    """The uses of one input that bound it. What is computed from another such use says nothing of the input."""

    def __init__(self, forward: Forward, name: str) -> None:
        self._forward, self._name = forward, name
        compared = [found for node in forward.nodes if (found := _compared(node))]
        derived = {found.node for found in compared}

        def direct(node: Node) -> bool:
            return name in inputs_of(node) and from_integers(node) and derived.isdisjoint(ancestors([node]))

        self.comparisons = [found for found in compared if direct(found.integers)]
        self.lookups = [r for r in forward.requirements if "out of range" in r.message and direct(r.values)]

    def excess(self, values: Mapping[str, Array]) -> Iterator[float]:
        """Give how far these values go past the end of each comparison."""
        found = compute((comparison.integers for comparison in self.comparisons), values)
        return (float(x.max(initial=c.last)) - c.last for c, x in zip(self.comparisons, found))

    def allows(self, value: int, others: Mapping[str, Array], slack: Mapping[int, float]) -> bool:
        """`slack` is how far past its end each comparison may go."""
        values = {**others, self._name: np.broadcast_to(value, self._forward.inputs[self._name].shape)}
        if any(excess > slack.get(position, 0) for position, excess in enumerate(self.excess(values))):
            return False
        picking = [comparison for comparison in self.comparisons if comparison.picks]
        nodes = [*(r.holds for r in self.lookups), *(r.values for r in self.lookups), *(c.integers for c in picking)]
        lowest = [1] * len(self.lookups) + [0] * len(self.lookups) + [c.first for c in picking]
        return all((x >= low).all() for x, low in zip(compute(nodes, values), lowest))

    def span(self, start: int, others: Mapping[str, Array], slack: Mapping[int, float]) -> range | None:
        """Give the values that may stand in every element. `start` is the least that the example has."""
        low = next((n for n in (0, 1, start) if self.allows(n, others, slack)), None)
        if low is None:
            return None
        good, bad = low, low + 1
        while self.allows(bad, others, slack):
            good, bad = bad, 4 * bad
            if good > _UNBOUNDED:
                return None
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self.allows(middle, others, slack) else (good, middle)
        return range(low, good + 1)
