"""Record a chosen candidate's own features and value, and a row's batch. Earlier rows have none.

No row is rewritten and no index is built, so this takes a moment however large the table is.
"""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("adclick_predictions", Column("candidate", Text))
    op.add_column("adclick_predictions", Column("value", Double))
    op.add_column("adclick_predictions", Column("batch", BigInteger))
