"""Jobs and sweeps, with their requests, reports, labels, places, cells, summaries and tensors."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _run(*, primary_key: bool = True) -> sa.Column[int]:
    key = sa.ForeignKey("runs.serial", ondelete="CASCADE")
    return sa.Column("run", Serial, key, primary_key=primary_key, nullable=False)


def _key() -> list[sa.Column[Any]]:
    names = [sa.Column(name, sa.Text, primary_key=True) for name in ("op", "place", "dtype")]
    return [*names, sa.Column("order", sa.Integer, primary_key=True)]


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("op", sa.Text),
        sa.Column("sweep_id", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("about", sa.JSON, nullable=False),
        sa.Index("ix_runs_kind", "kind", "serial"),
        sa.Index("ix_runs_state", "state", "kind", "serial"),
        sa.Index("ix_runs_verdict", "verdict", "kind", "serial"),
        sa.Index("ix_runs_op", "op", "serial"),
    )
    op.create_table("requests", _run(), sa.Column("body", sa.LargeBinary, nullable=False))
    op.create_table("reports", _run(), sa.Column("body", sa.JSON, nullable=False))
    op.create_table(
        "labels",
        _run(),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Index("ix_labels_digest", "digest", "run"),
    )
    op.create_table(
        "run_places",
        _run(),
        sa.Column("place", sa.Text, primary_key=True),
        sa.Column("verdict", sa.Text),
        sa.Column("emulated", sa.Boolean, nullable=False),
        sa.Index("ix_run_places_place", "place", "run"),
    )
    op.create_table(
        "cells",
        _run(),
        *_key(),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_cells_history", "op", "place", "run"),
    )
    op.create_table(
        "latest",
        sa.Column("scope", sa.Text, primary_key=True),
        *_key(),
        sa.Column("kind", sa.Text, primary_key=True),
        _run(primary_key=False),
        sa.Index("ix_latest_run", "run"),
    )
    op.create_table(
        "summaries", _run(), sa.Column("tensor", sa.Text, primary_key=True), sa.Column("body", sa.JSON, nullable=False)
    )
    op.create_table(
        "tensors",
        _run(),
        sa.Column("place", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Index("ix_tensors_digest", "digest"),
    )
