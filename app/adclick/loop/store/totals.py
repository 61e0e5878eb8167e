"""The sums of `/rank`'s impressions, by day, placement, ad and group of people.

Each person belongs to one of 61 groups, by the hash of their id. Without an id, each request does.
Groups are independent of one another, so the spread between them gives intervals in which a person
counts as one (the method of random groups). And their sums add up over days, so `prune` can keep
them in place of the rows, with nothing of any person.

An impression's weight is its chance under random choice, over the chance that it had:

    w = (1 / candidates) / propensity,  or 0 where there was no choice
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    case,
    delete,
    false,
    func,
    insert,
    literal_column,
    select,
    true,
)

from adclick.loop.store.schema import WAS_RANKED, predictions, totals

DAY = 24 * 3600
# A prime, so that rows at even intervals still reach every group.
GROUPS = 61
# A smaller value counts as 0, since PostgreSQL refuses a product that rounds to 0.
_SMALLEST_VALUE = 1e-100

# `adclick_totals` holds these very records, so a change of them needs a migration.
FIELDS = np.dtype(
    [
        (name, "<f8")
        for name in (
            "day",  # Whole days since 1970, in UTC.
            "group",
            "clicked",  # A record sums only clicks (1), or only impressions without one (0).
            "impressions",
            "latest",  # The time of the last of them.
            "choices",  # Those that were chosen among several candidates.
            "weight",  # Σ w
            "squared_weight",  # Σ w²
            "largest_weight",
            "smallest_propensity",
            # Of the clicks' values from /feedback: how many have one, Σ v, and then over the
            # choices alone Σ v, Σ v², Σ w v and the largest w v.
            *("revenue_count", "revenue", "revenue_chosen"),
            *("revenue_squared", "revenue_weighted", "revenue_largest"),
            # The same of the `values` that /rank was given. A click without one counts 1.
            *("worth_count", "worth", "worth_chosen"),
            *("worth_squared", "worth_weighted", "worth_largest"),
        )
    ]
)
_KEYS = ("day", "group", "clicked")
_MERGED_BY = {
    "latest": np.maximum,
    "largest_weight": np.maximum,
    "smallest_propensity": np.minimum,
    "revenue_largest": np.maximum,
    "worth_largest": np.maximum,
}
# An array of such records. Several may have the same day and group.
Sums = NDArray[np.void]

# SQLite's are those of its index `adclick_sums`, which serves only the very same expressions.
_DAY_SQL = {
    "sqlite": "CAST(predicted_at / 86400 AS INTEGER)",
    "postgresql": "CAST(floor(predicted_at / 86400) AS INTEGER)",
}
_GROUP_SQL = {
    "sqlite": """coalesce(
        unicode(visitor) * 4913 + unicode(substr(visitor, 2)) * 289
            + unicode(substr(visitor, 3)) * 17 + unicode(substr(visitor, 4)),
        batch, CAST(predicted_at * 1000000 AS INTEGER)
    ) % 61""",
    "postgresql": """mod(coalesce(
        ascii(visitor) * 4913 + ascii(substr(visitor, 2)) * 289
            + ascii(substr(visitor, 3)) * 17 + ascii(substr(visitor, 4)),
        batch, CAST(floor(predicted_at * 1000000) AS BIGINT)
    ), 61)""",
}


class PlacedAd(NamedTuple):
    placement: str | None
    # The candidate's own features, as JSON.
    candidate: str


SumsByAd = dict[PlacedAd, Sums]


def together(parts: Iterable[Sums]) -> Sums:
    # Joined as bytes, since numpy would compare the fields of every part.
    return np.frombuffer(b"".join(part.tobytes() for part in parts), FIELDS)


def sum_period(connection: Connection, key: str, since: float, until: float) -> SumsByAd:
    """Sums a key's rows that were predicted after `since`, and up to `until`."""
    row = predictions.c
    in_period = (row.contract == key) & (row.predicted_at > since) & (row.predicted_at <= until)
    if connection.dialect.name == "sqlite":
        day = literal_column(_DAY_SQL["sqlite"], Integer)
        in_period &= day.between(int(since // DAY), int(until // DAY))
        return _sum_rows(connection, in_period)
    # PostgreSQL expects a group for each row, and would sort them all where hashing is quicker.
    connection.exec_driver_sql("SET LOCAL enable_sort = off")
    sums = _sum_rows(connection, in_period)
    connection.exec_driver_sql("SET LOCAL enable_sort TO DEFAULT")
    return sums


def read_kept(connection: Connection, key: str, since: float) -> SumsByAd:
    """Returns the totals that `prune` kept, from the day of `since` on."""
    kept = totals.c
    query = select(kept.placement, kept.candidate, kept.sums).where(
        kept.contract == key, kept.day >= int(since // DAY)
    )
    days = defaultdict(list)
    for placement, candidate, stored in connection.execute(query):
        days[PlacedAd(placement, candidate)].append(_unpacked(stored))
    return {ad: together(parts) for ad, parts in days.items()}


def keep(connection: Connection, key: str, rows: ColumnElement[bool]) -> None:
    """Adds these rows to the daily totals. The same transaction must delete them."""
    kept = totals.c
    for ad, sums in _sum_rows(connection, rows).items():
        # A candidate may be too long for a key of PostgreSQL's, and a placement may be null.
        digest = hashlib.blake2b(orjson.dumps(list(ad)), digest_size=16).hexdigest()
        for day in np.unique(sums["day"]):
            place = {"contract": key, "day": int(day), "digest": digest}
            taking = delete(totals).filter_by(**place).returning(kept.sums)
            parts = [_unpacked(stored) for stored in connection.scalars(taking)]
            parts.append(sums[sums["day"] == day])
            merged = _merged(together(parts))
            values = {**place, **ad._asdict(), "sums": _packed(merged)}
            connection.execute(insert(totals), values)


def _packed(sums: Sums) -> bytes:
    return zlib.compress(sums.tobytes(), level=1)


def _unpacked(stored: bytes) -> Sums:
    return np.frombuffer(zlib.decompress(stored), FIELDS)


def _merged(sums: Sums) -> Sums:
    """Returns one record for each group of a day's clicks, and of its other impressions."""
    keys = 2 * sums["group"] + sums["clicked"]
    order = keys.argsort()
    _, starts = np.unique(keys[order], return_index=True)
    ordered = sums[order]
    merged: Sums = ordered[starts]
    for name in FIELDS.names or ():
        if name not in _KEYS:
            merged[name] = _MERGED_BY.get(name, np.add).reduceat(ordered[name], starts)
    return merged


def _sum_rows(connection: Connection, rows: ColumnElement[bool]) -> SumsByAd:
    row = predictions.c
    day = literal_column(_DAY_SQL[connection.dialect.name], Integer)
    group = literal_column(_GROUP_SQL[connection.dialect.name], Integer)
    parts = defaultdict(list)
    # Most rows have no click, and are summed apart since they need few of the sums.
    for clicked in (False, True):
        columns = {"day": day, "group": group} | _aggregates(clicked)
        query = (
            select(row.placement, row.candidate, *columns.values())
            .where(WAS_RANKED, row.clicked == (true() if clicked else false()), rows)
            .group_by(day, row.placement, row.candidate, group)
        )
        records = defaultdict(list)
        for found in connection.execute(query).all():
            # The placement and the candidate come first, and the figures after them.
            records[found[:2]].append(found[2:])
        for ad, of_ad in records.items():
            parts[PlacedAd(*ad)].append(_as_sums(of_ad, columns.keys(), clicked))
    return {ad: together(of_ad) for ad, of_ad in parts.items()}


def _as_sums(records: list[Any], names: Iterable[str], clicked: bool) -> Sums:
    """Converts a query's records, whose figures have these names. Any other field is 0."""
    # The shape is (records, names). A sum over no rows is null, and becomes 0.
    table = np.nan_to_num(np.array(records, float))
    sums = np.zeros(len(table), FIELDS)
    sums["clicked"] = clicked
    for name, column in zip(names, table.T, strict=True):
        sums[name] = column
    return sums


def _aggregates(of_clicks: bool) -> dict[str, ColumnElement[Any]]:
    row = predictions.c
    # It is null where there was no choice, and so is in no sum. `adclick_sums` holds it too.
    weight: ColumnElement[float] = literal_column(
        "CASE WHEN candidates > 1 THEN 1 / (propensity * candidates) END"
    )
    aggregates: dict[str, ColumnElement[Any]] = {
        "impressions": func.count(),
        "latest": func.max(row.predicted_at),
        "choices": func.count(weight),
        "weight": func.sum(weight),
        "squared_weight": func.sum(weight * weight),
        "largest_weight": func.max(weight),
        "smallest_propensity": func.min(row.propensity),
    }
    if not of_clicks:
        return aggregates
    revenue = _value_aggregates("revenue", row.revenue, weight, if_missing=0.0)
    worth = _value_aggregates("worth", row.value, weight, if_missing=1.0)
    return aggregates | revenue | worth


def _value_aggregates(
    name: str, column: ColumnElement[float], weight: ColumnElement[float], if_missing: float
) -> dict[str, ColumnElement[Any]]:
    """Returns the six fields that sum one kind of the clicks' values."""
    was_a_choice = predictions.c.candidates > literal_column("1")
    value = case(
        (column.is_(None), if_missing),
        (column < _SMALLEST_VALUE, 0.0),
        else_=column,
    )
    return {
        f"{name}_count": func.count(column),
        name: func.sum(value),
        f"{name}_chosen": func.sum(value).filter(was_a_choice),
        f"{name}_squared": func.sum(value * value).filter(was_a_choice),
        f"{name}_weighted": func.sum(weight * value),
        f"{name}_largest": func.max(weight * value),
    }
