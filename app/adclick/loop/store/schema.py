"""The tables, as the latest migration leaves them, and the ids of predictions."""

import os
import re

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

VERSION_TABLE = "adclick_schema_version"

metadata = MetaData()
# A query must use these very conditions, with no parameter, or their partial index is not used.
WAS_A_CHOICE = text("candidates > 1")
WAS_RANKED = text("candidate IS NOT NULL")
WAS_RANKED_AND_SHOWN = text("candidate IS NOT NULL AND shown_at IS NOT NULL")
WAS_RANKED_AND_CLICKED_LATE = text("candidate IS NOT NULL AND clicked_at > shown_at")

predictions = Table(
    "adclick_predictions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("predicted_at", Double, nullable=False),  # By the database's time.
    Column("version", Text, nullable=False),
    Column("contract", Text, nullable=False),  # The card's `feedback_key`, or "key" for short.
    Column("features", Text, nullable=False),  # A JSON object.
    Column("probability", Double, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("clicked", Boolean),  # It is null until the ad is known to have been shown.
    # From /rank: the chance that this candidate had, and how many had any.
    Column("propensity", Double),
    Column("candidates", Integer),
    # From /rank too: the candidate's own features as a JSON object, and its value if it had one.
    Column("candidate", Text),
    Column("value", Double),
    Column("batch", BigInteger),  # The rows of one batch share this random number.
    # By the clock below: when the first feedback was committed, and when a click was.
    Column("shown_at", Double),
    Column("clicked_at", Double),
    # The learners follow these two.
    Index(
        "adclick_impressions",
        *("contract", "shown_at"),
        sqlite_where=WAS_RANKED_AND_SHOWN,
        postgresql_where=WAS_RANKED_AND_SHOWN,
    ),
    Index(
        "adclick_late_clicks",
        *("contract", "clicked_at"),
        sqlite_where=WAS_RANKED_AND_CLICKED_LATE,
        postgresql_where=WAS_RANKED_AND_CLICKED_LATE,
    ),
    # Most live figures read these indexes alone.
    Index("adclick_live", "contract", "version", "predicted_at", "clicked", "probability"),
    Index(
        "adclick_ranked",
        *("contract", "predicted_at", "clicked", "propensity", "candidates"),
        sqlite_where=WAS_A_CHOICE,
        postgresql_where=WAS_A_CHOICE,
    ),
    Index(
        "adclick_ads",
        *("contract", "predicted_at"),
        sqlite_where=WAS_RANKED,
        postgresql_where=WAS_RANKED,
    ),
)
# One row, with the time of the latest commit of feedback. A commit holds it until its end, so these
# times are in the order of the commits, and a reader that follows them misses nothing.
clock = Table(
    "adclick_clock",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    # The seconds by which it runs ahead of the database's time.
    Column("lead", Double, nullable=False, server_default="0"),
)
# What `/rank` has learned from the feedback up to a time of that clock.
learned = Table(
    "adclick_learned",
    metadata,
    Column("contract", Text, primary_key=True),
    Column("until", Double, nullable=False),
    Column("saved_at", Double, nullable=False),
    Column("state", LargeBinary, nullable=False),
)
# `prune` may have deleted a key's feedback up to this time of that clock.
pruned = Table(
    "adclick_pruned",
    metadata,
    Column("contract", Text, primary_key=True),
    Column("until", Double, nullable=False),
)
# Before schema 0003, a row from /rank kept neither its value nor which features were the visitor's.
WAS_RECORDED_IN_FULL = predictions.c.propensity.is_(None) | predictions.c.candidate.is_not(None)


_NEW_ID = re.compile("[0-9a-f]{44}")


def new_id(now: float) -> str:
    """Returns an id: the time, for locality in the index, and 128 random bits against guessing."""
    milliseconds = int(now * 1000)
    id_ = milliseconds.to_bytes(6) + os.urandom(16)
    return id_.hex()


def stored_id(namespace: str, id_: str) -> str:
    """Returns an id as the table holds it. Two model folders' callers may choose the same one."""
    return id_ if _NEW_ID.fullmatch(id_) else namespace + id_
