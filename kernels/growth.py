"""Whether a graph is that of a few rows, grown. If it is not, a trial of the few says nothing of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from crossplace.kernels.graph import LITERAL, Array, Node
from crossplace.kernels.primitives.annotations import CUSTOM_VJP
from crossplace.kernels.primitives.casts import GATHERED
from crossplace.kernels.primitives.indexing import PICK, PUT, SCATTER, TAKE
from crossplace.kernels.row_axes import needed_by

_INDEXING = (TAKE, SCATTER, PICK, PUT, GATHERED)  # The last argument of each is its index.


@dataclass(frozen=True)
class Growth:
    few: int  # rows
    many: int

    def is_grown(self, small: Node, large: Node) -> bool:
        """Whether they have the same steps and constants, and no step joins rows. A mask of positions differs."""
        waiting, seen = [(small, large, False)], set()
        while waiting:
            small, large, in_index = waiting.pop()
            if (key := (small.number, large.number, in_index)) in seen:
                continue
            seen.add(key)
            if not self._is_same_step(small, large):
                return False
            for at, (a, b) in enumerate(zip(small.args, large.args), 1):
                is_index = small.primitive in _INDEXING and at == len(small.args)
                leads_to_index = is_index or (in_index and a.kind != "f")
                if a.primitive is not LITERAL or b.primitive is not LITERAL:
                    waiting.append((a, b, leads_to_index))
                elif not self._is_same_constant(a, b, is_offset=is_index or (leads_to_index and _is_linear(small))):
                    return False
        return True

    def _is_same_step(self, small: Node, large: Node) -> bool:
        if small.primitive is not large.primitive or len(small.args) != len(large.args):
            return False
        if any(_axes_grown(a, b) > _axes_grown(small, large) for a, b in zip(needed_by(small), large.args)):
            return False
        # Each trace makes a rule anew, and the steps that it makes are compared themselves.
        params = (() if node.primitive is CUSTOM_VJP else tuple(node.params.values()) for node in (small, large))
        return self._scales(small.shape, large.shape) and self._scales(*params)

    def _is_same_constant(self, small: Node, large: Node, *, is_offset: bool) -> bool:
        """A table may repeat its row. An offset in an index may also grow with the rows, or count them evenly."""
        a, b = np.asarray(small.params["value"]), np.asarray(large.params["value"])
        if a.shape == b.shape:
            return _equal(a, b) or (is_offset and not a.ndim and self._scales(a.item(), b.item()))
        if not self._scales(a.shape, b.shape) or not (is_offset or _equal(a, b[tuple(map(slice, a.shape))])):
            return False
        grown = [axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]]
        rows = ((axis, np.diff(b, axis=axis) if is_offset else b) for axis in grown)
        return all((x == x.take([0], axis)).all() for axis, x in rows)

    def _scales(self, small: Any, large: Any) -> bool:
        """Whether each size in it is the same, or is in proportion to the rows."""
        if isinstance(small, range) and isinstance(large, range):
            return (small.start, small.step) == (large.start, large.step) and self._scales(small.stop, large.stop)
        if isinstance(small, tuple) and isinstance(large, tuple):
            return len(small) == len(large) and all(map(self._scales, small, large))
        return bool(small == large) or (isinstance(small, int) and small * self.many == large * self.few)


def _axes_grown(small: Node, large: Node) -> int:
    return sum(few != many for few, many in zip(small.shape, large.shape))


def _is_linear(node: Node) -> bool:
    return node.params.get("name", node.primitive.name) in ("add", "multiply")


def _equal(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)
