"""Replicas whose clocks are wrong, and databases that such replicas once wrote to."""

import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from sqlalchemy import event

from adclick.loop.policy.policy import Policy
from adclick.loop.results.history import read_history
from adclick.loop.results.recent import read_recent
from adclick.loop.store import events
from adclick.loop.store.settled import settled_rows
from tests.loop.ranked import CLICK_WINDOW, caught_up, click, declared, show

HOUR = 3600
DAY = 24 * HOUR
TIMES = "SELECT predicted_at, shown_at, clicked_at FROM adclick_predictions"


@contextmanager
def clock_off_by(seconds):
    true_time = time.time
    with patch("time.time", lambda: true_time() + seconds):
        yield


def present(store):
    return events.since(store, "any key", 0).now


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_a_wrong_clock_leaves_no_trace_in_the_database(store, sql, error):
    model = declared()
    with clock_off_by(error):
        click(store, show(store, model, 10))
        caught_up(store, model).save()
    rows = sql(TIMES)
    for times in rows + sql("SELECT until, saved_at FROM adclick_learned"):
        assert list(times) == pytest.approx([time.time()] * len(times), abs=600)
    # A trial tells requests apart by their times.
    assert len({row.predicted_at for row in rows}) > 1


def test_a_reader_whose_clock_is_ahead_takes_no_fresh_row_for_old(cli, store):
    model = declared()
    show(store, model, 10)
    with clock_off_by(30 * DAY):
        assert list(settled_rows(store, model, CLICK_WINDOW)) == []
        assert read_recent(store, model, None, None, CLICK_WINDOW).counts["pending"] == 10
        assert len(read_history(store, model).ads) == 2
        assert cli("prune", "--older-than=1").out == "Deleted 0 rows.\n"


def test_the_policy_is_told_the_databases_time_also_when_no_feedback_came(store, monkeypatch):
    model = declared()
    show(store, model, 10)
    told = []
    monkeypatch.setattr(Policy, "settle", lambda policy, now: told.append(now))
    monkeypatch.setattr("adclick.loop.policy.learner._REFRESH_SECONDS", 0)
    learner = caught_up(store, model)
    told.clear()
    with clock_off_by(HOUR):
        learner.catch_up([model])
        time.sleep(0.05)
        learner.catch_up([model])
    assert told == pytest.approx([time.time()] * 2, abs=600)
    assert told[1] - told[0] >= 0.04


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE adclick_clock SET at = at + 86400",
        "UPDATE adclick_learned SET until = until + 86400, saved_at = saved_at + 86400",
    ],
)
def test_times_stored_a_day_ahead_stop_neither_the_clock_nor_saves(store, replica, sql, damage):
    model = declared()
    show(store, model, 10)
    caught_up(store, model).save()
    sql(damage)

    began = time.monotonic()
    learner = caught_up(replica(), model)
    (id_,) = show(store, model, 1)
    time.sleep(0.2)
    # A process that starts after the pause has not lost it.
    click(replica(), [id_])
    (row,) = sql(f"{TIMES} WHERE id = '{id_}'")
    assert row.shown_at > time.time() + DAY - 600
    assert 0.19 < row.clicked_at - row.shown_at < time.monotonic() - began + 0.01

    learner.catch_up([model])
    learner.save(unless_within=60 if "saved_at" in damage else 0)
    assert sql("SELECT until FROM adclick_learned") == [(row.clicked_at,)]
    assert learner.impressions == 11


def test_fast_ticks_are_all_different_and_do_not_drive_the_clock_ahead(store):
    with store.transaction(writing=True) as connection:
        ticks = [store.clock.tick(connection) for _ in range(2000)]
    assert ticks == sorted(set(ticks))
    assert present(store) < time.time() + 0.01


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_processes_that_disagree_on_sqlites_time_do_not_drive_each_other_ahead(store, replica):
    ahead = replica()

    @event.listens_for(ahead._engine, "connect")
    def set_an_hour_ahead(connection, _):
        connection.create_function("julianday", 1, lambda _: (time.time() + HOUR) / DAY + 2440587.5)

    model = declared()
    for _ in range(5):
        show(ahead, model, 1)
        show(store, model, 1)
    for process in (store, ahead):
        assert present(process) == pytest.approx(time.time() + HOUR, abs=600)
