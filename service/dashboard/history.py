"""One op on one place, run by run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from crossplace.service.dashboard import charts
from crossplace.service.reporting.cells import BAD, GOOD, CellRecord, grouped, severity_and_ratio
from crossplace.service.store.cells import CellStore, Onset


@dataclass(frozen=True)
class HistoryEntry:
    worst: CellRecord  # of the run's cells
    went_bad: bool  # some cell failed that was good in the last run of this kind to judge it


@dataclass(frozen=True)
class History:
    entries: list[HistoryEntry]  # oldest first

    @staticmethod
    def of(newest_first: Sequence[CellRecord]) -> History:
        entries, was_good = [], dict[tuple[str, str, int], bool]()
        for cells in grouped(reversed(newest_first), lambda cell: cell.run_id).values():
            judged = {(cell.kind, cell.dtype, cell.order): cell.verdict for cell in cells if cell.verdict != "skipped"}
            went_bad = any(verdict in BAD and was_good.get(key) for key, verdict in judged.items())
            was_good |= {key: verdict in GOOD for key, verdict in judged.items()}
            entries.append(HistoryEntry(max(cells, key=severity_and_ratio), went_bad))
        return History(entries)

    @property
    def plot(self) -> charts.Plot:
        return charts.plot(len(self.entries), [1.0, *(entry.worst.budget_ratio for entry in self.entries)])

    def points(self, kind: str) -> list[tuple[int, float | None]]:
        cells = enumerate(entry.worst for entry in self.entries)
        return [(step, cell.budget_ratio) for step, cell in cells if cell.kind == kind and cell.verdict != "skipped"]


def onsets(store: CellStore, standing: Sequence[CellRecord]) -> list[list[Onset]]:
    """Find where each failing cell began to fail. Cells that began in the same run are grouped."""
    found = [store.onset(cell) for cell in standing if cell.verdict in BAD]
    # Onsets between runs of one kind come first.
    found.sort(key=lambda one: not one.last_good or one.last_good.kind != one.first_bad.kind)
    return list(grouped(found, lambda one: one.first_bad.run_id).values())
