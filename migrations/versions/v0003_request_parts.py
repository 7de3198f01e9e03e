"""The large parts of requests, which are kept as files."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "request_parts",
        sa.Column("run", serial, sa.ForeignKey("runs.serial", ondelete="CASCADE"), primary_key=True, nullable=False),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("encoded", sa.Boolean, nullable=False),
    )
