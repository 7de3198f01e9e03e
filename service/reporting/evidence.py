"""What a run's cells say of a version of a place, and the one rule for a cell's state."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Literal, get_args

from pydantic import ValidationError, computed_field

from crossplace.service.reporting.cells import (
    BAD,
    GOOD,
    CellKey,
    grouped,
    held_against_places,
    is_blind,
    job_cells,
    key_of,
    severity_and_ratio,
    what_it_shows,
)
from crossplace.service.schemas.job import Job
from crossplace.service.schemas.listings import RunKind
from crossplace.service.schemas.report import Report, Result, Verdict
from crossplace.service.schemas.sweep import Cell, Finding, SweepReport
from crossplace.workers.place import WARNINGS

CellState = Literal["skipped", "outdated", "pass", "blind", "warn", "not_run_again", "fail", "error"]
STATES: tuple[CellState, ...] = get_args(CellState)  # from the least to the most in need of a look

MODULE = "module"  # the label by which a captured model's jobs name their layer; it is no part of a version
_NOT_THE_CODE = (WARNINGS, "host")


class CellRecord(Cell):
    """A cell, with the run that filled it. Where it stands for all the runs of a version, it is that of the worst."""

    kind: RunKind
    run_id: str
    job_id: str | None = None  # the job that shows it, if one was kept
    at: datetime | None = None
    labels: dict[str, str] = {}
    suite: str | None = None  # of a sweep; two with the same one try the same cases
    tensors: dict[str, Verdict] = {}  # of a job, since recorded results may leave some out
    runs: int = 1  # that it stands for
    results: int = 0  # that those runs judged
    superseded: bool = False  # the place has a later version, on which no run has filled this cell
    open_failure: CellRecord | None = None  # of an earlier version; its case has not passed since

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def version(self) -> str:
        """A digest of the place's code, libraries and device, and of the labels."""
        named = [self.place, self.code, self.version_labels]
        return hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:16]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> CellState:
        """What the matrix shows."""
        if self.verdict in BAD:
            return "not_run_again" if self.superseded else self.verdict
        if self.open_failure:
            return "not_run_again"
        if is_blind(self):
            return "blind"
        return "outdated" if self.superseded and self.verdict in GOOD else self.verdict

    @property
    def figure(self) -> float | None:
        """The error over its budget, unless that is only of the results that went well beside a failure."""
        return None if self.verdict in BAD and severity_and_ratio(self)[1] <= 1 else self.budget_ratio

    @property
    def code(self) -> dict[str, str]:
        """It is empty if the place was absent, or did not start."""
        return {key: value for key, value in self.ran.items() if key not in _NOT_THE_CODE}

    @property
    def version_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.labels.items() if key != MODULE}

    @property
    def failing_cases(self) -> list[str]:
        return [digest for digest, verdict in self.cases.items() if verdict in BAD]


def urgency(cell: CellRecord) -> tuple[int, float]:
    """Order the cells of a box or a page."""
    return STATES.index(cell.state), severity_and_ratio(cell)[1]


def weight(cell: CellRecord) -> tuple[int, bool, bool, float, str]:
    """Order the runs of one cell. No two that read differently tie, so the order of their arrival does not matter."""
    severity, ratio = severity_and_ratio(cell)
    telling = is_blind(cell) == (cell.verdict == "skipped")  # a real pass, or a skip that was blind
    can_be_opened = cell.verdict in BAD and cell.job_id is not None  # a cancelled sweep keeps no job
    return severity, telling, can_be_opened, ratio, f"{cell.cause} {cell.detail}"


def judged(cell: Cell) -> int:
    return sum(count for verdict, count in cell.counts.items() if verdict != "skipped")


def supersedes(later: CellRecord, earlier: CellRecord) -> bool:
    """A run that only leaves a label out, or adds one, does not show that the code has changed."""
    labels = later.version_labels.items()
    return later.code != earlier.code or any(earlier.labels.get(key, value) != value for key, value in labels)


def is_the_same_code(one: CellRecord, other: CellRecord) -> bool:
    """Two versions that differ only in their labels are, if they have a hash or agree on the labels that they share."""
    shared = one.version_labels.keys() & other.version_labels.keys()
    return one.code == other.code and ("sha256" in one.code or (bool(shared) and not supersedes(one, other)))


def answers(later: CellRecord, failed: CellRecord, case: str) -> bool:
    """Say whether a run shows that a case, which failed in another, has passed."""
    if case in later.cases:
        wrong = [name for name, verdict in failed.tensors.items() if verdict == "fail"] if later.tensors else []
        return later.cases[case] in GOOD and all(later.tensors.get(name) in GOOD for name in wrong)
    skipped_no_more = later.counts.get("skipped", 0) <= failed.counts.get("skipped", 0)
    return ran_the_same_sweep(later, failed) and later.state in GOOD and skipped_no_more


def ran_the_same_sweep(one: CellRecord, other: CellRecord) -> bool:
    return one.suite is not None and one.suite == other.suite


def suite_of(effort: str, seed: int) -> str:
    return f"{effort} effort, seed {seed}"


def case_of(found: Finding) -> str | None:
    """Give the digest of a finding's job, if that is a failure that could be run again."""
    with suppress(ValidationError):  # a sweep that was judged elsewhere may give any job, or none
        if found.job and _has_a_case(found):
            return Job.model_validate(found.job).case_digest()
    return None


def cell_records(report: Report | SweepReport) -> list[CellRecord]:
    if isinstance(report, Report):
        return _job_records(report)
    shown = {key_of(finding): finding.job_id for finding in sorted(report.findings, key=severity_and_ratio)}
    found: dict[CellKey, dict[str, Verdict]] = {key_of(cell): dict(cell.cases) for cell in report.cells}
    for finding in report.findings:
        if finding.smallest and key_of(finding) in found and (case := case_of(finding)):
            found[key_of(finding)][case] = finding.verdict
    suite = suite_of(report.effort, report.seed)
    return [
        _record(cell, report, kind="sweep", job_id=shown.get(key_of(cell)), suite=suite, cases=found[key_of(cell)])
        for cell in report.cells
    ]


def _job_records(report: Report) -> list[CellRecord]:
    report = report.model_copy(update={"results": held_against_places(report.results)})
    results = grouped(report.results, lambda result: (result.place, result.order))
    records = []
    for cell in job_cells(report):
        tensors = {result.tensor: what_it_shows(result) for result in results[cell.place, cell.order]}
        cases = _own_case(cell, report.case)
        if all(map(_is_empty, results[cell.place, cell.order])):  # Its own case has passed, but no value was judged.
            cell.blind = sum(cell.counts.values())
        records.append(_record(cell, report, kind="job", job_id=report.id, cases=cases, tensors=tensors))
    return records


def _is_empty(result: Result) -> bool:
    return result.verdict == "pass" and result.judged is not None and result.worst is None


def _record(cell: Cell, report: Report | SweepReport, **fields: object) -> CellRecord:
    run = {"run_id": report.id, "labels": report.labels, "results": judged(cell)}
    return CellRecord.model_validate(vars(cell) | run | fields)


def _own_case(cell: Cell, case: str | None) -> dict[str, Verdict]:
    if case is None or (cell.verdict in BAD and not (cell.ran and _has_a_case(cell))):
        return {}
    return {case: "skipped" if is_blind(cell) else cell.verdict}


def _has_a_case(found: Cell | Finding) -> bool:
    """A skip that is an error only because it was forbidden is no fault of any one case."""
    return found.verdict in BAD and found.cause != "required"
