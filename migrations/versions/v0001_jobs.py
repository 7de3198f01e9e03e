"""Jobs, with their requests, labels, places, results and tensors."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _job() -> sa.Column[int]:
    return sa.Column("job", Serial, sa.ForeignKey("jobs.serial", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("dtype", sa.Text, nullable=False),
        sa.Column("order", sa.Integer, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Index("ix_jobs_state", "state", "serial"),
        sa.Index("ix_jobs_verdict", "verdict", "serial"),
        sa.Index("ix_jobs_op", "op", "serial"),
    )
    op.create_table("requests", _job(), sa.Column("body", sa.LargeBinary, nullable=False))
    op.create_table(
        "labels",
        _job(),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("value_digest", sa.Text, nullable=False),
        sa.Index("ix_labels_value", "key", "value_digest", "job"),
    )
    op.create_table(
        "job_places",
        _job(),
        sa.Column("place", sa.Text, primary_key=True),
        sa.Column("verdict", sa.Text),
        sa.Column("emulated", sa.Boolean, nullable=False),
        sa.Index("ix_job_places_place", "place", "job"),
    )
    op.create_table(
        "results",
        _job(),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("dtype", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("order", sa.Integer, nullable=False),
        sa.Column("tensor", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("budget_ratio", sa.Double),
        sa.Column("max_relative_error", sa.Double),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_results_history", "op", "place", "dtype", "order", "job"),
    )
    op.create_table(
        "tensors",
        _job(),
        sa.Column("place", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Index("ix_tensors_digest", "digest"),
    )
