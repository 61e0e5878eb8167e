"""Each ad over time and by kind of visitor, from rows whose counts are known."""

import json
import time
from contextlib import closing

import pytest
from sqlalchemy import insert

import adclick
from adclick.loop.results.history import AdCount, Count, VisitorKind, read_history
from adclick.loop.store.database import Database
from adclick.loop.store.schema import predictions
from adclick.settings import Settings

# Hours ago, the visitor, the ad, and how many of those choices were clicked, not clicked, unshown.
CHOICES = [
    (400, {"device": "Mobile", "age": 20}, "A", 50, 0, 0),  # too old to count
    (12, {"device": "Mobile", "age": 20}, "B", 2, 58, 0),
    (12, {"device": "Mobile", "age": 20}, "A", 10, 10, 20),
    (0, {"device": "MOBILE", "age": 40}, "A", 30, 30, 0),
    (0, {"device": "Desktop", "age": 60}, "A", 5, 25, 0),
    (0, {"device": "Desktop", "age": 60}, "B", 6, 24, 0),
]


def test_the_counts_over_time_and_by_kind(database):
    model, now, rows = (
        adclick.declare(features="age", categorical=["device", "ad"]),
        time.time(),
        [],
    )
    for hours, visitor, ad, clicks, others, unshown in CHOICES:
        for clicked in [True] * clicks + [False] * others + [None] * unshown:
            rows.append(
                {
                    "id": str(len(rows)),
                    "predicted_at": now - 3600 * hours,
                    "features": json.dumps(visitor | {"ad": ad}),
                    "candidate": json.dumps({"ad": ad}),
                    "clicked": clicked,
                }
            )
    same = {"version": "v1", "contract": model.feedback_key, "probability": 0.1, "threshold": 0.5}
    with closing(Database(Settings())) as recorded:
        assert read_history(recorded, model).ads == []
        with recorded.transaction(writing=True) as connection:
            connection.execute(insert(predictions).values(same), rows)
        history = read_history(recorded, model, since=now - 14 * 86_400)
        assert read_history(recorded, model, placement="elsewhere").ads == []

    assert history.ads == [{"ad": "A"}, {"ad": "B"}]
    early, late = history.periods
    assert (early.shares, early.counts) == ([0.4, 0.6], [(20, 10), (60, 2)])
    assert (late.shares, late.counts) == ([0.75, 0.25], [(90, 35), (30, 6)])
    assert late.middle == pytest.approx(now - 1800, abs=1)
    assert list(history.kinds) == ["age", "device"]
    assert [told(kind) for kind in history.kinds["device"]] == [
        ("desktop", {"A": (30, 5), "B": (30, 6)}, None),
        ("mobile", {"A": (80, 40), "B": (60, 2)}, "A"),
    ]
    assert [told(kind) for kind in history.kinds["age"]] == [
        ("up to 20", {"A": (20, 10), "B": (60, 2)}, "A"),
        ("over 20, up to 40", {"A": (60, 30)}, None),  # One ad alone wins nothing.
        ("over 40", {"A": (30, 5), "B": (30, 6)}, None),
    ]


def told(kind):
    counts = {ad.candidate["ad"]: ad.seen for ad in kind.ads}
    return kind.name.lower(), counts, kind.winner and kind.winner.candidate["ad"]


@pytest.mark.parametrize(
    ("third", "winner"),
    [((1, 0), "A"), ((1, 1), "A"), ((25, 1), "A"), ((500, 48), None)],
)
def test_only_an_ad_that_was_shown_enough_puts_the_winner_in_doubt(third, winner):
    counts = {"A": (1000, 100), "B": (1000, 20), "C": third}
    ads = [AdCount({"ad": name}, Count(*count)) for name, count in counts.items()]
    assert told(VisitorKind("Mobile", ads))[2] == winner
