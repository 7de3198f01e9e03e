"""Pages of jobs. A page starts from a cursor, not an offset, so new jobs neither shift it nor slow it."""

from __future__ import annotations

import hashlib
from collections import defaultdict

from sqlalchemy import ColumnElement, Connection, FromClause, select

from crossplace.service.listings import JobFilter, JobPage, JobSummary, PlaceVerdict
from crossplace.service.store.tables import job_places, jobs, labels


def digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:32]


def page(db: Connection, wanted: JobFilter) -> JobPage:
    source, conditions, serial = _matching(wanted)
    if wanted.cursor is not None:
        conditions.append(serial < wanted.cursor)
    columns = [column for column in jobs.c if column.name != "details"]
    query = select(*columns).select_from(source).where(*conditions).order_by(serial.desc()).limit(wanted.limit + 1)
    found = db.execute(query).mappings().all()
    rows = {row["serial"]: row for row in found[: wanted.limit]}

    labels_of: dict[int, dict[str, str]] = defaultdict(dict)
    for label in db.execute(select(labels).where(labels.c.job.in_(rows))):
        labels_of[label.job][label.key] = label.value
    places_of: dict[int, list[PlaceVerdict]] = defaultdict(list)
    for place in db.execute(select(job_places).where(job_places.c.job.in_(rows)).order_by(job_places.c.place)):
        places_of[place.job].append(PlaceVerdict.model_validate(place, from_attributes=True))

    summaries = [JobSummary(**row, labels=labels_of[job], places=places_of[job]) for job, row in rows.items()]
    return JobPage(jobs=summaries, next_cursor=min(rows) if len(found) > wanted.limit else None)


def _matching(wanted: JobFilter) -> tuple[FromClause, list[ColumnElement[bool]], ColumnElement[int]]:
    """The tables, the conditions, and the copy of the job's serial whose index already has the matches in order."""
    source: FromClause = jobs
    serial: ColumnElement[int] = jobs.c.serial
    exact = wanted.model_dump(include={"op", "verdict", "state"}, exclude_none=True)
    conditions = [jobs.c[name] == value for name, value in exact.items()]
    if wanted.place is not None:
        source, serial = source.join(job_places), job_places.c.job
        conditions.append(job_places.c.place.in_({wanted.place, wanted.place.lower()}))
    for text in wanted.label:
        key, has_value, value = text.partition("=")
        label = labels.alias()
        source = source.join(label, label.c.job == jobs.c.serial)
        conditions.append(label.c.key == key)
        if has_value:
            conditions.append(label.c.value_digest == digest(value))
            serial = label.c.job
    return source, conditions, serial
