"""Create the table of predictions."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "adclick_predictions",
        Column("id", Text, primary_key=True),
        Column("predicted_at", Double, nullable=False),
        Column("version", Text, nullable=False),
        Column("contract", Text, nullable=False),
        Column("features", Text, nullable=False),
        Column("probability", Double, nullable=False),
        Column("threshold", Double, nullable=False),
        Column("clicked", Boolean),
    )
    op.create_index(
        "adclick_live", "adclick_predictions", ["version", "predicted_at", "clicked", "probability"]
    )
