"""Index the feedback on `/rank` by its key, and record the clock's lead and how far `prune` got."""

from alembic import op
from sqlalchemy import Column, Double, Text, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name, time, condition in [
        ("adclick_impressions", "shown_at", "candidate IS NOT NULL AND shown_at IS NOT NULL"),
        ("adclick_late_clicks", "clicked_at", "candidate IS NOT NULL AND clicked_at > shown_at"),
    ]:
        op.create_index(
            name,
            "adclick_predictions",
            ["contract", time],
            sqlite_where=text(condition),
            postgresql_where=text(condition),
        )
    op.drop_index("adclick_shown_at")
    op.drop_index("adclick_clicked_at")
    op.add_column("adclick_clock", Column("lead", Double, nullable=False, server_default="0"))
    op.create_table(
        "adclick_pruned",
        Column("contract", Text, primary_key=True),
        Column("until", Double, nullable=False),
    )
