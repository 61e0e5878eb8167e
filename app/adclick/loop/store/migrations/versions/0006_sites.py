"""Record placements, slots, visitors and the value of a click."""

import secrets

from alembic import op
from sqlalchemy import Column, Double, Integer, Text, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name, kind in [
        ("placement", Text),
        ("slot", Integer),
        ("visitor", Text),
        ("revenue", Double),
        ("ordered_at", Double),
        ("valued_at", Double),
    ]:
        op.add_column("adclick_predictions", Column(name, kind))
    for name, time in [("adclick_orders", "ordered_at"), ("adclick_values", "valued_at")]:
        condition = text(f"candidate IS NOT NULL AND {time} IS NOT NULL")
        op.create_index(
            name,
            "adclick_predictions",
            ["contract", time],
            sqlite_where=condition,
            postgresql_where=condition,
        )
    op.drop_index("adclick_live")
    op.create_index(
        "adclick_live",
        "adclick_predictions",
        [
            *("contract", "version", "predicted_at", "batch"),
            *("clicked", "probability", "slot", "placement", "visitor", "value", "revenue"),
        ],
    )
    op.create_table(
        "adclick_placements",
        Column("contract", Text, primary_key=True),
        Column("name", Text, primary_key=True),
    )
    salt = op.create_table("adclick_salt", Column("salt", Text, primary_key=True))
    op.bulk_insert(salt, [{"salt": secrets.token_hex(16)}])
