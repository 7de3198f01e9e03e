"""Cutting a large case into blocks of independent rows, so that no step of it is held whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from crossplace.kernels.case import Case, Tensor
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.independence import independent_axes, row_size

LARGE = 2**24  # elements of a result, from which blocks pay
_BLOCK = 2**22  # elements; a block's loops are recorded anew, which a smaller one would not repay


@dataclass(frozen=True)
class Block:
    """These rows of the results in `names`."""

    names: frozenset[str]
    axes: Mapping[str, int]  # A tensor that has none goes whole.
    rows: slice

    def of(self, name: str, tensor: Array) -> Array:
        """Give a view."""
        return tensor[(slice(None),) * self.axes[name] + (self.rows,)] if name in self.axes else tensor[...]

    def case_of(self, whole: Case) -> Case:
        return whole.with_tensors({name: Tensor.of(self.of(name, x)) for name, x in whole.arrays().items()})

    def wanted(self, results: Mapping[str, Node]) -> dict[str, Node]:
        return {name: node for name, node in results.items() if name in self.names}


def blocks_of(case: Case, multiple: Callable[[int], int] = lambda length: 1) -> list[Block]:
    """Give none for a small case, or if the rows of its largest result depend on each other.

    Each has a `multiple` of rows, and the last also takes what is over. The results that depend on every row, such as
    a weight's gradient, come first, as one block of the whole.
    """
    results = case.traced.results
    largest = max(results, key=lambda name: results[name].size)
    if results[largest].size < LARGE or case.program.opaque:
        return []
    if (axes := next((axes for axes in independent_axes(case) if largest in axes), None)) is None:
        return []
    nodes, length = case.traced.arguments | results, results[largest].shape[axes[largest]]
    row = max(row_size(nodes[name].shape, axis) for name, axis in axes.items())
    rows = multiple(length) * math.ceil(_BLOCK / (row * multiple(length)))
    spans = itertools.pairwise([0, *range(rows, length - rows + 1, rows), length])
    by_rows = frozenset(results.keys() & axes.keys())
    whole = [Block(others, {}, slice(0, length))] if (others := frozenset(results) - by_rows) else []
    return [*whole, *(Block(by_rows, axes, slice(*span)) for span in spans)]
