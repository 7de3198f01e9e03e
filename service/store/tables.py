"""The schema. A change here needs a migration: a test holds the two together."""

from __future__ import annotations

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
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


def _job() -> Column[int]:
    return Column("job", Serial, ForeignKey("jobs.serial", ondelete="CASCADE"), primary_key=True)


jobs = Table(
    "jobs",
    metadata,
    Column("serial", Serial, primary_key=True),  # the order of arrival, and the cursor of a page
    Column("id", Text, nullable=False, unique=True),
    Column("state", Text, nullable=False),
    Column("verdict", Text),
    Column("op", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("order", Integer, nullable=False),
    Column("name", Text),
    Column("attempts", Integer, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("finished_at", Instant),
    Column("details", JSON, nullable=False),  # the fields of the report that have no column or table
    Index("ix_jobs_state", "state", "serial"),
    Index("ix_jobs_verdict", "verdict", "serial"),
    Index("ix_jobs_op", "op", "serial"),
)

# The job as it was posted. It can be very large, so it stays out of the rows that are listed and updated.
requests = Table("requests", metadata, _job(), Column("body", LargeBinary, nullable=False))

labels = Table(
    "labels",
    metadata,
    _job(),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("value_digest", Text, nullable=False),  # a value can be longer than PostgreSQL lets an index entry be
    Index("ix_labels_value", "key", "value_digest", "job"),
)

job_places = Table(
    "job_places",
    metadata,
    _job(),
    Column("place", Text, primary_key=True),
    Column("verdict", Text),
    Column("emulated", Boolean, nullable=False),
    Index("ix_job_places_place", "place", "job"),
)

results = Table(
    "results",
    metadata,
    _job(),
    Column("position", Integer, primary_key=True),
    # Copies of the job's, so that the latest result or the history of an op on a place is one range of an index.
    Column("op", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("place", Text, nullable=False),
    Column("order", Integer, nullable=False),
    Column("tensor", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("cause", Text),
    Column("budget_ratio", Double),
    Column("max_relative_error", Double),
    Column("body", JSON, nullable=False),  # the whole result; the columns above are for queries
    Index("ix_results_history", "op", "place", "dtype", "order", "job"),
)

tensors = Table(
    "tensors",
    metadata,
    _job(),
    Column("place", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Index("ix_tensors_digest", "digest"),
)
