"""Record when each report came, and store what `/rank` has learned. Earlier rows have no times."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text, text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("adclick_predictions", Column("shown_at", Double))
    op.add_column("adclick_predictions", Column("clicked_at", Double))
    for name, columns, condition in [
        ("adclick_shown_at", ["shown_at"], text("shown_at IS NOT NULL")),
        ("adclick_clicked_at", ["clicked_at"], text("clicked_at IS NOT NULL")),
        ("adclick_ads", ["contract", "predicted_at"], text("candidate IS NOT NULL")),
    ]:
        op.create_index(
            name, "adclick_predictions", columns, sqlite_where=condition, postgresql_where=condition
        )
    clock = op.create_table(
        "adclick_clock",
        Column("id", Integer, primary_key=True),
        Column("at", Double, nullable=False),
    )
    op.bulk_insert(clock, [{"id": 1, "at": 0}])
    op.create_table(
        "adclick_learned",
        Column("contract", Text, primary_key=True),
        Column("until", Double, nullable=False),
        Column("saved_at", Double, nullable=False),
        Column("state", LargeBinary, nullable=False),
    )
