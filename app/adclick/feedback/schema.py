"""The one table, as the latest migration leaves it, and the ids of its rows."""

import re
import secrets

from sqlalchemy import Boolean, Column, Double, Index, MetaData, Table, Text

metadata = MetaData()

predictions = Table(
    "adclick_predictions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("predicted_at", Double, nullable=False),  # Unix time
    Column("version", Text, nullable=False),
    Column("contract", Text, nullable=False),
    Column("features", Text, nullable=False),  # a JSON object
    Column("probability", Double, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("clicked", Boolean),  # null until the ad is known to have been shown
    # The live figures read this index alone.
    Index("adclick_live", "version", "predicted_at", "clicked", "probability"),
)

is_id = re.compile(r"[0-9a-f]{44}").fullmatch


def new_id(now: float) -> str:
    """The time keeps new keys together in the index; 128 random bits make them unguessable."""
    return f"{int(now * 1000):012x}{secrets.token_hex(16)}"
