"""A job's life in the database. Each change of state is one guarded UPDATE, so repeating it is harmless."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from sqlalchemy import Connection, Table, delete, insert, select, update

from crossplace.kernels.errors import Refused
from crossplace.service.listings import JobFilter, JobPage
from crossplace.service.report import Report, Result, worst_of
from crossplace.service.store import search
from crossplace.service.store.blobs import Blobs
from crossplace.service.store.database import default_data_folder, open_database
from crossplace.service.store.tables import job_places, jobs, labels, requests, results, tensors

Tensors = Mapping[str, Mapping[str, NDArray[Any]]]  # by place, then by name

_COLUMNS = {"id", "state", "verdict", "op", "dtype", "order", "name"}
_UNFINISHED = jobs.c.state.in_(["queued", "running"])


class Started(NamedTuple):
    body: bytes
    attempts: int


class JobStore:
    def __init__(self, database: str, data_folder: Path | None = None) -> None:
        self.engine = open_database(database)
        try:
            self.blobs = Blobs((data_folder or default_data_folder(self.engine.url)) / "tensors")
        except OSError as error:
            raise Refused("--data", f"cannot keep tensors in {error.filename}: {error.strerror}.") from None

    def close(self) -> None:
        self.engine.dispose()

    def add(self, report: Report, body: bytes, places: Iterable[str]) -> None:
        """Keep a queued job: its report so far, and the request as it was posted."""
        new = insert(jobs).values(**_job_row(report), attempts=0, created_at=datetime.now(UTC))
        label_rows = [{"key": k, "value": v, "value_digest": search.digest(v)} for k, v in report.labels.items()]
        with self.engine.begin() as db:
            job = db.execute(new.returning(jobs.c.serial)).scalar_one()
            _insert(db, requests, job, [{"body": body}])
            _insert(db, labels, job, label_rows)
            _insert(db, job_places, job, [{"place": place, "emulated": False} for place in set(places)])

    def start(self, job_id: str) -> Started | None:
        """Mark a job as running. None if it has already ended."""
        with self.engine.begin() as db:
            job = _advance(db, job_id, state="running", attempts=jobs.c.attempts + 1)
            if job is None:
                return None
            query = select(requests.c.body, jobs.c.attempts).join_from(requests, jobs).where(jobs.c.serial == job)
            return Started(*db.execute(query).one())

    def put_back(self, job_id: str) -> None:
        """Queue a job again after a clean stop, which does not count as an attempt."""
        with self.engine.begin() as db:
            _advance(db, job_id, state="queued", attempts=jobs.c.attempts - 1)

    def cancel(self, job_id: str) -> None:
        with self.engine.begin() as db:
            _advance(db, job_id, state="cancelled", finished_at=datetime.now(UTC))

    def finish(self, report: Report, arrays: Tensors) -> None:
        """Keep a job's outcome, unless it has already ended: the first ending stands."""
        tensor_rows = [
            {"place": place, "name": name, **self.blobs.put(array)._asdict()}
            for place, named in arrays.items()
            for name, array in named.items()
        ]
        result_rows = [_result_row(report, position) for position in range(len(report.results))]
        with self.engine.begin() as db:
            job = _advance(db, report.id, **_job_row(report), finished_at=datetime.now(UTC))
            if job is None:
                return
            db.execute(delete(job_places).where(job_places.c.job == job))  # those asked for give way to those that ran
            _insert(db, job_places, job, _place_rows(report.results))
            _insert(db, results, job, result_rows)
            _insert(db, tensors, job, tensor_rows)

    def recover(self) -> dict[str, list[str]]:
        """Queue again what was running when the service died. Gives each queued job's places, oldest job first."""
        query = select(jobs.c.id, job_places.c.place).outerjoin_from(jobs, job_places).where(_UNFINISHED)
        places: dict[str, list[str]] = defaultdict(list)
        with self.engine.begin() as db:
            db.execute(update(jobs).where(jobs.c.state == "running").values(state="queued"))
            for job_id, place in db.execute(query.order_by(jobs.c.serial)):
                places[job_id] += [place] if place else []
        return places

    def report(self, job_id: str) -> Report | None:
        with self.engine.connect() as db:
            row = db.execute(select(jobs).where(jobs.c.id == job_id)).mappings().first()
            if row is None:
                return None
            query = select(results.c.body).where(results.c.job == row["serial"]).order_by(results.c.position)
            return Report(**{name: row[name] for name in _COLUMNS}, **row["details"], results=list(db.scalars(query)))

    def request(self, job_id: str) -> bytes | None:
        with self.engine.connect() as db:
            return db.execute(select(requests.c.body).join_from(requests, jobs).where(jobs.c.id == job_id)).scalar()

    def tensor_files(self, job_id: str) -> dict[tuple[str, str], Path]:
        """By place and name."""
        query = select(tensors.c.place, tensors.c.name, tensors.c.digest).join_from(tensors, jobs)
        with self.engine.connect() as db:
            rows = db.execute(query.where(jobs.c.id == job_id))
            return {(place, name): self.blobs.path(digest) for place, name, digest in rows}

    def page(self, wanted: JobFilter) -> JobPage:
        with self.engine.connect() as db:
            return search.page(db, wanted)


def _advance(db: Connection, job_id: str, **values: object) -> int | None:
    """Update a job that has not ended, and give its serial."""
    change = update(jobs).where(jobs.c.id == job_id, _UNFINISHED).values(**values)
    return db.execute(change.returning(jobs.c.serial)).scalar()


def _insert(db: Connection, table: Table, job: int, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(insert(table), [{"job": job, **row} for row in rows])


def _job_row(report: Report) -> dict[str, Any]:
    details = report.model_dump(mode="json", exclude=_COLUMNS | {"results"})
    return report.model_dump(include=_COLUMNS) | {"details": details}


def _result_row(report: Report, position: int) -> dict[str, Any]:
    result = report.results[position]
    figures = result.model_dump(include={"budget_ratio", "max_relative_error"})
    return {
        **result.model_dump(include={"place", "order", "tensor", "verdict", "cause"}),
        # SQLite would turn NaN into NULL, which sorts as if nothing had been compared.
        **{name: math.inf if value and math.isnan(value) else value for name, value in figures.items()},
        "position": position,
        "op": report.op,
        "dtype": report.dtype,
        "body": result.model_dump(mode="json"),
    }


def _place_rows(judged: list[Result]) -> list[dict[str, Any]]:
    by_place: dict[str, list[Result]] = defaultdict(list)
    for result in judged:
        by_place[result.place].append(result)
    return [
        {"place": place, "verdict": worst_of(r.verdict for r in found), "emulated": any(r.emulated for r in found)}
        for place, found in by_place.items()
    ]
