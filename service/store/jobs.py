"""A job's outcome: its report, its tensors and their summaries."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, select

from crossplace.service.check.one_case import Tensors
from crossplace.service.reporting.evidence import cell_records
from crossplace.service.reporting.tensor_summaries import Summaries, TensorSummary
from crossplace.service.schemas.listings import JobPage, JobSummary, RunFilter
from crossplace.service.schemas.report import Report
from crossplace.service.store import indexing, runs, search, tables
from crossplace.service.store.blobs import Blobs, StoredTensor
from crossplace.service.store.tables import summaries, tensors

log = logging.getLogger(__name__)


class FinishedJob(NamedTuple):
    """A finished job whose files are written, and whose rows are ready for a transaction."""

    report: Report
    tensor_rows: list[dict[str, Any]]
    summary_rows: list[dict[str, Any]]

    def keep(self, db: Connection) -> int | None:
        run = runs.record(db, self.report)
        if run is not None:
            runs.insert_rows(db, tensors, run, self.tensor_rows)
            runs.insert_rows(db, summaries, run, self.summary_rows)
        return run


class JobStore:
    def __init__(self, engine: Engine, blobs: Blobs) -> None:
        self._engine, self._blobs = engine, blobs

    def prepare(self, report: Report, arrays: Tensors, summarised: Summaries) -> FinishedJob:
        """If the tensors cannot be written, the verdicts are kept without them."""
        named = {(place, name): array for place, of_place in arrays.items() for name, array in of_place.items()}
        try:
            blobs = zip(named, self._blobs.put_all(named.values()))
            tensor_rows = [{"place": place, "name": name, **blob._asdict()} for (place, name), blob in blobs]
        except OSError as error:
            log.warning("a job's tensors were not kept", extra={"id": report.id, "cause": str(error)})
            tensor_rows = []
        summary_rows = [{"tensor": name, "body": one.model_dump(mode="json")} for name, one in summarised.items()]
        return FinishedJob(report, tensor_rows, summary_rows)

    def finish(self, report: Report, arrays: Tensors, summarised: Summaries) -> None:
        """Keep a job's outcome, unless it has already ended."""
        ending = self.prepare(report, arrays, summarised)
        found = [cell for cell in cell_records(report) if cell.place != "service"]
        with self._engine.begin() as db:
            if run := ending.keep(db):
                indexing.keep(db, run, found)
        if run:
            runs.note_end(self._engine, run)

    def report(self, job_id: str) -> Report | None:
        with self._engine.connect() as db:
            found = runs.read(db, job_id, "job")
        return None if found is None else Report(**found[1])

    def listing(self, job_id: str) -> JobSummary:
        with self._engine.connect() as db:
            return JobSummary(**search.one(db, job_id))

    def page(self, wanted: RunFilter) -> JobPage:
        with self._engine.connect() as db:
            found, where = search.page(db, "job", wanted)
        return JobPage(jobs=[JobSummary(**fields) for fields in found], **where)

    def summaries(self, job_id: str) -> Summaries:
        query = select(summaries.c.tensor, summaries.c.body).join_from(summaries, tables.runs)
        with self._engine.connect() as db:
            return {name: TensorSummary(**body) for name, body in db.execute(query.where(tables.runs.c.id == job_id))}

    def tensor_files(self, job_id: str) -> dict[tuple[str, str], StoredTensor]:
        """By place and name."""
        query = select(tensors).join_from(tensors, tables.runs).where(tables.runs.c.id == job_id)
        with self._engine.connect() as db:
            rows = db.execute(query)
            return {(r.place, r.name): StoredTensor(self._blobs.path(r.digest), r.size, r.start) for r in rows}
