"""Cutting a large case into blocks of rows, so that none of its steps is held whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from crossplace.kernels.case import Case
from crossplace.kernels.graph import LITERAL, Array, Node
from crossplace.kernels.row_axes import RowAxes, needed_by, row_axes

WORTH_CUTTING = 2**24  # elements of a result
_BLOCK = 2**22  # elements; a block's loops are recorded anew, which a smaller one would not repay


@dataclass(frozen=True)
class Block:
    """Some of the rows of some results. Its graph is the case's own with smaller shapes, so it has the same steps."""

    case: Case
    axes: RowAxes  # of each step behind its results; empty in the block of the whole
    names: tuple[str, ...]
    rows: range
    total_rows: int

    def axis_of(self, name: str) -> int | None:
        return self.axes.get(self.case.traced.results[name])

    def of_result(self, name: str, tensor: Array) -> Array:
        """Give a view."""
        return self._part(tensor, self.axis_of(name))

    def argument(self, name: str) -> Array:
        return self._part(self.case.tensors[name].array(), self.axes.get(self.case.traced.arguments[name]))

    @property
    def results(self) -> dict[str, Node]:
        copies: dict[Node, Node] = {}
        for node in sorted(self.axes, key=lambda node: node.number):
            copies[node] = self._copy(node, tuple(copies[arg] for arg in needed_by(node)))
        nodes = self.case.traced.results
        return {name: copies.get(nodes[name], nodes[name]) for name in self.names}

    def _part(self, tensor: Array, axis: int | None) -> Array:
        if axis is None:
            return tensor[...]
        run = tensor.shape[axis] // self.total_rows
        return tensor[(slice(None),) * axis + (slice(self.rows.start * run, self.rows.stop * run),)]

    def _copy(self, node: Node, args: tuple[Node, ...]) -> Node:
        shape, params = node.shape, dict(node.params)
        if (axis := self.axes[node]) is not None:
            length = shape[axis] // self.total_rows * len(self.rows)
            shape = (*shape[:axis], length, *shape[axis + 1 :])
            if "shape" in params:
                params["shape"] = shape
            if spans := params.get("spans"):
                params["spans"] = (*spans[:axis], range(length), *spans[axis + 1 :])
            if node.primitive is LITERAL:
                params["value"] = self._part(params["value"], axis)
        copy = Node(node.primitive, args, shape, node.element_type, params)
        copy.wide = node.wide
        return copy


def blocks_of(case: Case, tile_length: Callable[[int], int] = lambda rows: 1) -> list[Block]:
    """Give none for a small case, or if its largest result has no rows that are computed apart.

    A block has whole tiles of rows, and the last also takes what is over. The results that depend on every row, such
    as a weight's gradient, come first, as one block of the whole.
    """
    results = case.traced.results
    largest = max(results.values(), key=lambda node: node.size)
    for axis, length in enumerate(largest.shape if largest.size >= WORTH_CUTTING else ()):
        tile = tile_length(length)
        # In a block of one row nothing is broadcast, so no error would count as shared.
        rows = max(2, tile * math.ceil(_BLOCK * length / largest.size / tile))
        if length >= 2 * rows and (axes := _cheap_axes(largest, axis, {})):
            axes, cut = _with_others(results, length, axes)
            if _is_broadcast_elsewhere(case.traced.nodes, axes):
                continue
            block = partial(Block, case, total_rows=length)
            whole = tuple(name for name in results if name not in cut)
            spans = itertools.pairwise([0, *range(rows, length - rows + 1, rows), length])
            by_rows = [block(axes, cut, range(*span)) for span in spans]
            return [block({}, whole, range(length)), *by_rows] if whole else by_rows
    return []


def _with_others(results: Mapping[str, Node], length: int, axes: RowAxes) -> tuple[RowAxes, tuple[str, ...]]:
    """Add each result that has the same rows, and give their names."""
    names = []
    for name, node in results.items():
        tried = (_cheap_axes(node, axis, axes) for axis, n in enumerate(node.shape) if n == length)
        if found := next(filter(None, tried), None):
            axes = found
            names.append(name)
    return axes, tuple(names)


def _cheap_axes(result: Node, axis: int, known: RowAxes) -> RowAxes | None:
    """A step that goes whole is computed again for each block, so it must be small."""
    found = row_axes(result, axis, known)
    return found if found and all(node.size <= _BLOCK for node, at in found.items() if at is None) else None


def _is_broadcast_elsewhere(nodes: list[Node], axes: RowAxes) -> bool:
    """A budget follows only the first few errors that are broadcast, and a step outside the blocks could be one."""
    following = {node for node in axes if node.args and not node.is_constant}
    for node in (node for node in nodes if node not in axes):
        if args := [arg for arg in node.args if arg in following]:
            if any(arg.size < node.size for arg in args):
                return True
            following.add(node)
    return False
