"""The schema. A change here needs a migration: a test holds the two together."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only an INTEGER key by itself


class Instant(TypeDecorator[datetime]):
    """A time in UTC, which is stored without its zone because SQLite has none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _run(*, primary_key: bool = True) -> Column[int]:
    return Column("run", Serial, ForeignKey("runs.serial", ondelete="CASCADE"), primary_key=primary_key, nullable=False)


# A run is a job or a sweep. They are queued, resumed, cancelled and listed alike.
runs = Table(
    "runs",
    metadata,
    Column("serial", Serial, primary_key=True),  # the order of arrival, and the cursor of a page
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("verdict", Text),
    Column("op", Text),  # of a job
    Column("sweep_id", Text),  # of a job that shows a sweep's finding
    Column("post_key", Text),  # the digest of its kind and its Idempotency-Key
    Column("attempts", Integer, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("finished_at", Instant),
    Column("about", JSON, nullable=False),  # the rest of what a list shows
    Column("withdrawn", JSON(none_as_null=True)),  # when, by whom and why
    Index("ix_runs_kind", "kind", "serial"),
    Index("ix_runs_state", "state", "kind", "serial"),
    Index("ix_runs_verdict", "verdict", "kind", "serial"),
    Index("ix_runs_op", "op", "serial"),
    Index("ix_runs_post_key", "post_key", unique=True),
)

# The request as it was posted, and the answer so far. Both can be large, so they stay out of the rows that are listed.
requests = Table("requests", metadata, _run(), Column("body", LargeBinary, nullable=False))
reports = Table("reports", metadata, _run(), Column("body", JSON, nullable=False))

# The large parts of a request, which are files beside the tensors. `requests` then holds the rest of it.
request_parts = Table(
    "request_parts",
    metadata,
    _run(),
    Column("number", Integer, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("encoded", Boolean, nullable=False),
)

# The finished parts of a sweep that has yet to end, from which it resumes.
sweep_parts = Table(
    "sweep_parts",
    metadata,
    _run(),
    Column("key", Text, primary_key=True),
    Column("report", JSON, nullable=False),
    Column("jobs", JSON, nullable=False),  # of its findings; their tensors are files already
)

labels = Table(
    "labels",
    metadata,
    _run(),
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),  # of key=value, which can be longer than PostgreSQL's index entries
    Column("folded", Text),  # the digest of it in lower case, and without stray spaces
    Index("ix_labels_digest", "digest", "run"),
    Index("ix_labels_folded", "folded"),
)

run_places = Table(
    "run_places",
    metadata,
    _run(),
    Column("place", Text, primary_key=True),
    Column("verdict", Text),
    Column("emulated", Boolean, nullable=False),
    Index("ix_run_places_place", "place", "run"),
)


def _key() -> list[Column[Any]]:
    names = [Column(name, Text, primary_key=True) for name in ("op", "place", "dtype")]
    return [*names, Column("order", Integer, primary_key=True)]


# What each run found of one op on one place, in one dtype and at one order.
cells = Table(
    "cells",
    metadata,
    _run(),
    *_key(),
    Column("position", Integer, nullable=False),
    Column("kind", Text, nullable=False),  # the run's
    Column("verdict", Text, nullable=False),
    Column("job_id", Text),  # the job that shows it, if one was kept
    Column("body", JSON, nullable=False),
    Column("version", Text),  # "" once the run is withdrawn; null until a service has indexed an earlier release's
    Column("weight", Text),  # sorts the cells of a version, the worst last
    Index("ix_cells_history", "op", "place", "run"),
    Index("ix_cells_worst", "version", "op", "place", "dtype", "order", "weight", "run"),
)

# The next three follow from `cells`. They are there so that the matrix costs the same however much is stored.

# How much has been run of a cell on each version.
evidence = Table(
    "evidence",
    metadata,
    *_key(),
    Column("version", Text, primary_key=True),
    Column("runs", Integer, nullable=False),
    Column("results", BigInteger, nullable=False),
    Column("first_run", BigInteger, nullable=False),
    Column("last_run", BigInteger, nullable=False),
)

# The version of the last run to fill each cell.
newest = Table(
    "newest",
    metadata,
    Column("scope", Text, primary_key=True),  # a label's digest, or "" for all runs
    *_key(),
    Column("version", Text, nullable=False),
    Column("run", BigInteger, nullable=False),  # 0 for an absent place, whose version is unknown
    Index("ix_newest_place", "scope", "place", "run"),
)

# Each case that has failed in a cell. Its job is the run's request, or that of one of the run's findings.
kept_cases = Table(
    "kept_cases",
    metadata,
    _run(),
    *_key(),
    Column("digest", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("passed_in", BigInteger, nullable=False),  # the run in which it passed again, or OPEN
    Index("ix_kept_cases_open", "place", "op", "order", "dtype", "passed_in", "run"),
    Index("ix_kept_cases_digest", "digest", "place", "passed_in"),
)
OPEN = 2**62  # later than any run

summaries = Table(
    "summaries", metadata, _run(), Column("tensor", Text, primary_key=True), Column("body", JSON, nullable=False)
)

tensors = Table(
    "tensors",
    metadata,
    _run(),
    Column("place", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("start", BigInteger),  # in a file that it shares
    Index("ix_tensors_digest", "digest"),
)

# A model's layers. It is posted once its jobs have ended, so it is no run.
models = Table(
    "models",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("created_at", Instant, nullable=False),
    Column("about", JSON, nullable=False),
    Column("body", JSON, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("scope", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
)

announced = Table(
    "announced",
    metadata,
    Column("place", Text, primary_key=True),
    Column("about", JSON, nullable=False),
    Column("seen_at", Instant, nullable=False),
)
