"""Counting a sweep's results."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from crossplace.service.schemas.report import SEVERITY, Result, Verdict, worst_of
from crossplace.service.schemas.sweep import Cell, Counts


class FailureKey(NamedTuple):
    """What the results behind one finding have in common, beside their op and dtype."""

    place: str
    order: int
    verdict: Verdict
    cause: str | None

    @staticmethod
    def of(result: Result) -> FailureKey:
        return FailureKey(result.place, result.order, result.verdict, result.cause)


class Tally:
    def __init__(self) -> None:
        self._cells: dict[tuple[str, str, str, int], Cell] = {}

    def add(self, op: str, dtype: str, result: Result) -> None:
        key = (op, result.place, dtype, result.order)
        cell = self._cells.get(key)
        if cell is None:
            about = result.model_dump(include={"place", "emulated", "order", "verdict", "cause", "detail", "ran"})
            cell = self._cells[key] = Cell(op=op, dtype=dtype, counts={}, **about)
        if SEVERITY.index(result.verdict) > SEVERITY.index(cell.verdict):
            cell.verdict, cell.cause, cell.detail = result.verdict, result.cause, result.detail
        cell.counts[result.verdict] = cell.counts.get(result.verdict, 0) + 1
        cell.blind += result.blind and result.verdict == "pass"
        if result.budget_ratio is not None and not result.budget_ratio <= (cell.budget_ratio or -1):
            cell.budget_ratio = result.budget_ratio

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells.values())

    @property
    def counts(self) -> Counts:
        total: Counter[Verdict] = Counter()
        for cell in self._cells.values():
            total.update(cell.counts)
        return {verdict: total[verdict] for verdict in ("pass", "warn", "fail", "error", "skipped")}

    @property
    def verdict(self) -> Verdict:
        return worst_of(cell.verdict for cell in self._cells.values())
