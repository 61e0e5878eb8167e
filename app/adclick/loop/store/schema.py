"""The tables, as the latest migration leaves them, and the ids of predictions."""

import hashlib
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
WAS_RANKED = text("candidate IS NOT NULL")
WAS_RANKED_AND_SHOWN = text("candidate IS NOT NULL AND shown_at IS NOT NULL")
WAS_RANKED_AND_CLICKED_LATE = text("candidate IS NOT NULL AND clicked_at > shown_at")
WAS_RANKED_AND_ORDERED = text("candidate IS NOT NULL AND ordered_at IS NOT NULL")
WAS_RANKED_AND_VALUED = text("candidate IS NOT NULL AND valued_at IS NOT NULL")
WAS_SHOWN_UNRANKED = text("candidate IS NULL AND clicked IS NOT NULL")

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
    Column("batch", BigInteger),  # The rows of one request share this random number.
    # By the clock below: when the first feedback was committed, and when a click was.
    Column("shown_at", Double),
    Column("clicked_at", Double),
    # From /rank: where the ad appeared, if the request said so, and its slot in a row, from 0.
    Column("placement", Text),
    Column("slot", Integer),
    Column("visitor", Text),  # A salted hash of the request's `visitor_id`.
    # The feedback's value. By the clock: when it first was above 0, and when it last changed.
    Column("revenue", Double),
    Column("ordered_at", Double),
    Column("valued_at", Double),
    # The learners follow these four.
    Index(
        "adclick_orders",
        *("contract", "ordered_at"),
        sqlite_where=WAS_RANKED_AND_ORDERED,
        postgresql_where=WAS_RANKED_AND_ORDERED,
    ),
    Index(
        "adclick_values",
        *("contract", "valued_at"),
        sqlite_where=WAS_RANKED_AND_VALUED,
        postgresql_where=WAS_RANKED_AND_VALUED,
    ),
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
    # The live counts and scores, and a trial's sums, read this index alone. It has the rows of
    # each request together.
    Index(
        "adclick_live",
        *("contract", "version", "predicted_at", "batch"),
        *("clicked", "probability", "slot", "placement", "visitor", "value", "revenue"),
    ),
    # SQLite also has `adclick_sums`, on the expressions by which totals.py groups the rows.
    Index(
        "adclick_placed",
        *("contract", "placement", "predicted_at"),
        sqlite_where=WAS_RANKED,
        postgresql_where=WAS_RANKED,
    ),
    Index(
        "adclick_ads",
        *("contract", "predicted_at"),
        sqlite_where=WAS_RANKED,
        postgresql_where=WAS_RANKED,
    ),
    # This counts the impressions of `/predict`, without a pass over those of `/rank`.
    Index(
        "adclick_unranked",
        *("contract", "predicted_at", "clicked"),
        sqlite_where=WAS_SHOWN_UNRANKED,
        postgresql_where=WAS_SHOWN_UNRANKED,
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
# The names of the placements that have rows. They are kept to hold their number within the limit.
placements = Table(
    "adclick_placements",
    metadata,
    Column("contract", Text, primary_key=True),
    Column("name", Text, primary_key=True),
)
# What `prune` keeps of the impressions that it deletes: a row for each day, placement and ad.
totals = Table(
    "adclick_totals",
    metadata,
    Column("contract", Text, primary_key=True),
    Column("day", Integer, primary_key=True),  # Whole days since 1970, in UTC.
    Column("digest", Text, primary_key=True),  # A hash of the next two.
    Column("placement", Text),
    Column("candidate", Text, nullable=False),
    Column("sums", LargeBinary, nullable=False),  # The records of totals.py, compressed by zlib.
)
# One row, with the random salt for the hashes of visitors.
salt = Table("adclick_salt", metadata, Column("salt", Text, primary_key=True))
# Before schema 0003, a row from /rank kept neither its value nor which features were the visitor's.
WAS_RECORDED_IN_FULL = predictions.c.propensity.is_(None) | predictions.c.candidate.is_not(None)


_NEW_ID = re.compile("[0-9a-f]{44}")


def new_id(now: float) -> str:
    """Returns an id: the time, for locality in the index, and 128 random bits against guessing."""
    milliseconds = int(now * 1000)
    id_ = milliseconds.to_bytes(6) + os.urandom(16)
    return id_.hex()


def id_of_slot(namespace: str, request_id: str, slot: int) -> str:
    """Returns the id of a slot in a request that has its own. The first slot has that very id."""
    if slot == 0:
        return request_id
    key = f"{namespace}{request_id}#{slot}".encode()
    return hashlib.blake2b(key, digest_size=22).hexdigest()


def stored_id(namespace: str, id_: str) -> str:
    """Returns an id as the table holds it. Two model folders' callers may choose the same one."""
    return id_ if _NEW_ID.fullmatch(id_) else namespace + id_
