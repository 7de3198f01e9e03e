"""Pages of jobs or sweeps. A page starts from a cursor, not an offset, so new runs neither shift it nor slow it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, RowMapping, exists, select

from crossplace.service.reporting.cells import grouped
from crossplace.service.schemas.listings import RunFilter, RunKind
from crossplace.service.store.tables import cells, labels, run_places, runs

Listing = dict[str, Any]  # the fields of a JobSummary or a SweepSummary


def digest(label: str) -> str:
    """Hash a label that is written as `key=value`."""
    return hashlib.sha256(label.encode()).hexdigest()[:32]


def digests(given: Mapping[str, str]) -> dict[str, str]:
    by_digest = {digest(f"{key}={value}"): key for key, value in given.items()}  # a=b=c can be split two ways
    return {key: found for found, key in by_digest.items()}


def one(db: Connection, run_id: str) -> Listing:
    return _listings(db, [db.execute(select(runs).where(runs.c.id == run_id)).mappings().one()])[0]


def page(db: Connection, kind: RunKind, wanted: RunFilter) -> tuple[list[Listing], int | None]:
    """Give one page, and the cursor of the next."""
    source, conditions, serial = _matching(kind, wanted)
    if wanted.cursor is not None:
        conditions.append(serial < wanted.cursor)
    query = select(runs).select_from(source).where(*conditions).order_by(serial.desc()).limit(wanted.limit + 1)
    found = db.execute(query).mappings().all()
    rows = found[: wanted.limit]
    return _listings(db, rows), rows[-1]["serial"] if len(found) > wanted.limit else None


def _listings(db: Connection, rows: Sequence[RowMapping]) -> list[Listing]:
    query = select(run_places).where(run_places.c.run.in_([row["serial"] for row in rows]))
    places = grouped(map(dict, db.execute(query.order_by(run_places.c.place)).mappings()), lambda place: place["run"])
    return [{**dict(row), **row["about"], "places": places.get(row["serial"], [])} for row in rows]


def _matching(kind: RunKind, wanted: RunFilter) -> tuple[FromClause, list[ColumnElement[bool]], ColumnElement[int]]:
    """Give the tables, the conditions, and the serial column whose index already has the matches in order."""
    source: FromClause = runs
    serial: ColumnElement[int] = runs.c.serial
    exact = {"kind": kind} | wanted.model_dump(include={"verdict", "state"}, exclude_none=True)
    conditions = [runs.c[name] == value for name, value in exact.items()]
    if wanted.op is not None:
        swept = exists().where(cells.c.run == runs.c.serial, cells.c.op == wanted.op)
        conditions.append(runs.c.op == wanted.op if kind == "job" else swept)
    if wanted.place is not None:
        source, serial = source.join(run_places), run_places.c.run
        conditions.append(run_places.c.place.in_({wanted.place, wanted.place.lower()}))
    for text in wanted.label:
        label = labels.alias()
        source = source.join(label, label.c.run == runs.c.serial)
        if "=" in text:
            conditions.append(label.c.digest == digest(text))
            serial = label.c.run
        else:
            conditions.append(label.c.key == text)
    return source, conditions, serial
