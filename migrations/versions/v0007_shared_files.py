"""Where a tensor starts in a file that it shares with others."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("tensors", sa.Column("start", sa.BigInteger))
