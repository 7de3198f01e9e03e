"""What changed between two sets of cells: two sweeps, or the runs under two labels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from crossplace.service.reporting.cells import BAD, GOOD, CellKey, CellRecord, key_of, severity_and_ratio

ChangeKind = Literal["newly_failing", "less_accurate", "no_longer_judged", "fixed", "still_failing"]
HEADINGS: dict[ChangeKind, str] = {
    "newly_failing": "Newly failing",
    "less_accurate": "Less accurate",
    "no_longer_judged": "No longer judged",
    "fixed": "Fixed",
    "still_failing": "Still failing",
}

# An error must grow by this factor, and reach this share of its budget, to be more than another draw of the same.
_GROWTH, _NOTICEABLE = 2.0, 0.1


class Change(BaseModel):
    """One cell. A side that did not cover it is null."""

    op: str
    place: str
    emulated: bool
    dtype: str
    order: int
    before: CellRecord | None
    after: CellRecord | None


class Comparison(BaseModel):
    """Each list comes with its worst verdicts first."""

    before: str
    after: str
    compared: int = 0  # cells that both sides judged
    newly_failing: list[Change] = []
    less_accurate: list[Change] = []
    no_longer_judged: list[Change] = []
    fixed: list[Change] = []
    still_failing: list[Change] = []

    def sections(self) -> dict[ChangeKind, list[Change]]:
        return {kind: getattr(self, kind) for kind in HEADINGS}


def compare(before: str, old: Iterable[CellRecord], after: str, new: Iterable[CellRecord]) -> Comparison:
    """`before` and `after` name the sides. Where a side filled a cell several times, its worst counts."""
    earlier, later = _worst(old), _worst(new)
    comparison = Comparison(before=before, after=after)
    either = earlier | later
    for key in sorted(sorted(either), key=lambda key: severity_and_ratio(either[key])[0], reverse=True):
        first, second = earlier.get(key), later.get(key)
        comparison.compared += all(side and side.verdict != "skipped" for side in (first, second))
        if kind := _kind_of_change(first, second):
            change = Change(**key._asdict(), emulated=either[key].emulated, before=first, after=second)
            comparison.sections()[kind].append(change)
    return comparison


def _worst(cells: Iterable[CellRecord]) -> dict[CellKey, CellRecord]:
    worst: dict[CellKey, CellRecord] = {}
    for cell in cells:
        worst[key_of(cell)] = max(cell, worst.get(key_of(cell), cell), key=severity_and_ratio)
    return worst


def _kind_of_change(before: CellRecord | None, after: CellRecord | None) -> ChangeKind | None:
    was = before.verdict if before else "skipped"
    if after is None or after.verdict == "skipped":
        return None if was == "skipped" else "no_longer_judged"
    if after.verdict in BAD:
        return "still_failing" if was in BAD else "newly_failing"
    if before is None or was not in GOOD:
        return "fixed" if was in BAD else None
    if was != after.verdict:
        return "less_accurate" if after.verdict == "warn" else None
    old, new = severity_and_ratio(before)[1], severity_and_ratio(after)[1]
    return "less_accurate" if new > _GROWTH * old and new >= _NOTICEABLE else None
