"""Judging a large case a block at a time, so that its whole reference is never held.

If any block does not pass, the case is judged again by the whole reference.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from crossplace.kernels.blocks import Block, blocks_of
from crossplace.kernels.budget.precision import strict
from crossplace.kernels.budget.reference import Expected, reference
from crossplace.kernels.case import Case
from crossplace.kernels.graph import Array
from crossplace.service.comparator import device
from crossplace.service.comparator.error_map import ErrorMap, error_map, joined_maps, tile_length
from crossplace.service.comparator.errors import ErrorStats, Measure
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.outcomes import tensor_of
from crossplace.service.comparator.quick_stats import Totals, joined_totals, totals_of
from crossplace.workers.place import Outcome

Maps = dict[str, dict[str, ErrorMap]]  # by result, then by place


@dataclass
class _Judged:
    """One place's tensor, and the figures of its blocks by their first rows."""

    got: Array
    axis: int | None = None
    totals: dict[int, Totals] = field(default_factory=dict)
    maps: dict[int, ErrorMap] = field(default_factory=dict)

    @property
    def stats(self) -> ErrorStats | None:
        return (self.totals[0] if self.axis is None else joined_totals(self.totals, self.axis)).stats

    @property
    def map(self) -> ErrorMap:
        return self.maps[0] if self.axis is None else joined_maps(self.maps, self.axis)


class PassedInBlocks(Oracle):
    """It has the figures of the tensors that passed, and computes the whole reference only if it is asked for more."""

    def __init__(self, case: Case, judged: Mapping[str, Mapping[str, _Judged]]) -> None:
        super().__init__(case)
        self._judged = judged
        self.other_conventions = []  # They differ only where something is not finite.

    @property
    def maps(self) -> Maps:
        return {name: {place: each.map for place, each in own.items()} for name, own in self._judged.items()}

    def quick_stats(self, name: str, got: Array) -> ErrorStats | None:
        known = (each.stats for each in self._judged[name].values() if each.got is got)
        return next(known, None) or super().quick_stats(name, got)


def passed_in_blocks(oracle: Oracle, outcomes: Mapping[str, Outcome]) -> PassedInBlocks | None:
    """None unless the case has blocks, and every tensor that was given passes."""
    case = oracle.case
    if not oracle.is_large or device.xp is not np or not all(_is_plain(oracle, name) for name in case.traced.results):
        return None
    judged = {
        name: {place: _Judged(x) for place, own in outcomes.items() if (x := tensor_of(case, name, own)) is not None}
        for name in case.traced.results
    }
    if not all(judged.values()) or not (blocks := blocks_of(case, tile_length)) or oracle.has_nan:
        return None
    with np.errstate(all="ignore"):
        passes = all(_passes(block, judged) for block in blocks)
    return PassedInBlocks(case, judged) if passes else None


def _is_plain(oracle: Oracle, name: str) -> bool:
    """Codes and 16-bit results are judged by figures of the whole tensor too."""
    return oracle.case.traced.results[name].size > 0 and not (oracle.case.is_coded(name) or oracle.strict(name).narrow)


def _passes(block: Block, judged: Mapping[str, Mapping[str, _Judged]]) -> bool:
    """Add this block's figures, and say whether they pass."""
    for name, expected in _references(block):
        values = {place: block.of_result(name, each.got) for place, each in judged[name].items()}
        dtype = block.case.dtype_of(name)
        for place, each in judged[name].items():
            totals = totals_of(values[place], expected, dtype)
            if (stats := totals.stats) is None or stats.budget_ratio > 1:
                return False
            each.axis, start = block.axis_of(name), block.rows.start
            each.totals[start] = totals
            each.maps[start] = error_map(Measure(values[place], *expected, dtype), values, stats, each.got.shape)
    return True


def _references(block: Block) -> Iterator[tuple[str, Expected]]:
    results = block.results
    for precision, alike in block.case.by_precision().items():
        if wanted := {name: node for name, node in results.items() if name in alike}:
            yield from reference(wanted, block.argument, strict(precision)).items()
