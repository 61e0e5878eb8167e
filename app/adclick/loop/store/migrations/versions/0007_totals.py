"""Keep the daily totals of pruned rows, and index the rows for results by placement."""

from alembic import op
from sqlalchemy import Column, Integer, LargeBinary, Text, text

revision = "0007"
down_revision = "0006"

# SQLite can only sum in the order of an index, or else sort every row. PostgreSQL sums by hashing.
_INDEX_FOR_SUMS = """
CREATE INDEX adclick_sums ON adclick_predictions (
    contract, clicked, CAST(predicted_at / 86400 AS INTEGER), placement, candidate,
    coalesce(
        unicode(visitor) * 4913 + unicode(substr(visitor, 2)) * 289
            + unicode(substr(visitor, 3)) * 17 + unicode(substr(visitor, 4)),
        batch, CAST(predicted_at * 1000000 AS INTEGER)
    ) % 61,
    predicted_at,
    CASE WHEN candidates > 1 THEN 1 / (propensity * candidates) END,
    propensity, candidates, value, revenue, visitor, batch
) WHERE candidate IS NOT NULL AND clicked IS NOT NULL
"""


def upgrade() -> None:
    op.create_table(
        "adclick_totals",
        Column("contract", Text, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("placement", Text),
        Column("candidate", Text, nullable=False),
        Column("sums", LargeBinary, nullable=False),
    )
    op.drop_index("adclick_ranked", "adclick_predictions")
    was_ranked = text("candidate IS NOT NULL")
    op.create_index(
        "adclick_placed",
        "adclick_predictions",
        ["contract", "placement", "predicted_at"],
        sqlite_where=was_ranked,
        postgresql_where=was_ranked,
    )
    was_shown_unranked = text("candidate IS NULL AND clicked IS NOT NULL")
    op.create_index(
        "adclick_unranked",
        "adclick_predictions",
        ["contract", "predicted_at", "clicked"],
        sqlite_where=was_shown_unranked,
        postgresql_where=was_shown_unranked,
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(_INDEX_FOR_SUMS)
