"""Record the chance that a chosen candidate had. Earlier rows have none."""

from alembic import op
from sqlalchemy import Column, Double, Integer, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("adclick_predictions", Column("propensity", Double))
    op.add_column("adclick_predictions", Column("candidates", Integer))
    op.create_index(
        "adclick_ranked",
        "adclick_predictions",
        ["contract", "predicted_at", "clicked", "propensity", "candidates"],
        sqlite_where=text("candidates > 1"),
        postgresql_where=text("candidates > 1"),
    )
