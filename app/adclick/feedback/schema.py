"""The one table, as the latest migration leaves it, and the ids of its rows."""

import os

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
# A query must say it in these words, with no parameter, for its index to be used.
WAS_A_CHOICE = text("candidates > 1")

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
    # From /rank: the chance that this candidate had, and how many had any.
    Column("propensity", Double),
    Column("candidates", Integer),
    # From /rank too: the candidate's own features as a JSON object, and its value if it had one.
    Column("candidate", Text),
    Column("value", Double),
    Column("batch", BigInteger),  # a random number that the rows of one batch share
    # Most live figures read these indexes alone.
    Index("adclick_live", "version", "predicted_at", "clicked", "probability"),
    Index(
        "adclick_ranked",
        *("contract", "predicted_at", "clicked", "propensity", "candidates"),
        sqlite_where=WAS_A_CHOICE,
        postgresql_where=WAS_A_CHOICE,
    ),
)
# Before schema 0003, a row from /rank kept neither its value nor which features were the visitor's.
WAS_RECORDED_IN_FULL = predictions.c.propensity.is_(None) | predictions.c.candidate.is_not(None)


def new_id(now: float) -> str:
    """The time keeps new keys together in the index; 128 random bits make them unguessable."""
    return (int(now * 1000).to_bytes(6) + os.urandom(16)).hex()
