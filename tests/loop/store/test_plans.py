"""A poll, a restart and a scrape read no more of a large table than of a small one."""

import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import event

from adclick.loop.results import arms
from adclick.loop.results.history import read_predicted
from adclick.loop.results.recent import read_recent
from adclick.loop.results.waiting import read_waiting
from adclick.loop.store import pruning
from adclick.registry.folder import Trial
from benchmarks import year
from tests.loop.ranked import CLICK_WINDOW, caught_up, click, declared, show

OLD_ROWS = 30_000


def selects_of(store, work):
    """The statements that `work` reads the predictions with, and their parameters."""
    found = []

    def note(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT") and "FROM adclick_predictions" in statement:
            found.append((statement, parameters))

    event.listen(store._engine, "before_cursor_execute", note)
    work()
    event.remove(store._engine, "before_cursor_execute", note)
    assert found
    return found


def steps_of_sqlite(connection, statement, parameters):
    steps = []
    driver = connection.connection.driver_connection
    driver.set_progress_handler(lambda: steps.append(1), 1)
    driver.execute(statement, parameters).fetchall()
    driver.set_progress_handler(None, 1)
    return len(steps)


def rows_that_postgresql_reads(connection, statement, parameters):
    def rows_of(node):
        own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
        return own + sum(map(rows_of, node.get("Plans", [])))

    explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}"
    return rows_of(connection.exec_driver_sql(explain, parameters).scalar()[0]["Plan"])


def costs_of(database, selects):
    """The work of each statement, by the database's own count."""
    count = steps_of_sqlite if database.name == "sqlite" else rows_that_postgresql_reads
    with database.connect() as connection:
        return [count(connection, *select) for select in selects]


@pytest.fixture
def cost(store, database):
    return lambda work: max(costs_of(database, selects_of(store, work)))


def test_no_statement_reads_the_old_rows(store, cost):
    model = declared().replacing(created_at=datetime(2000, 1, 1, tzinfo=UTC))
    year.fill(store, model, older_rows=OLD_ROWS, rows_of_the_day=50)
    learner = caught_up(store, model)
    ids = show(store, model, 5)
    click(store, ids[:2])
    costs = {
        "poll": cost(lambda: learner.catch_up([model])),
        "restart": cost(lambda: caught_up(store, model)),
        "scrape": cost(lambda: read_recent(store, model, None, None, CLICK_WINDOW)),
        "waiting": cost(lambda: read_waiting(store, model, CLICK_WINDOW)),
        "impressions of /predict": cost(lambda: read_predicted(store, model, since=0)),
    }
    # A statement that passed over the old rows would take at least one step for each.
    assert max(costs.values()) < OLD_ROWS / 4, costs


def test_prune_reads_the_rows_that_stay_once_and_not_for_each_part(store, database, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 10)
    model = declared()
    year.fill(store, model, older_rows=50, rows_of_the_day=0)
    year.generate(store, model, OLD_ROWS, since=time.time() - 600, until=time.time())
    before = time.time() - year.DAY
    selects = selects_of(store, lambda: pruning.prune(store, model.feedback_key, before, before))
    costs = sorted(costs_of(database, selects))
    assert len(costs) > 5
    assert costs[-2] < OLD_ROWS / 4


def test_a_first_start_reads_no_rows_of_another_folder(store, cost):
    theirs = declared("other")
    year.generate(store, theirs, OLD_ROWS, since=time.time() - year.DAY, until=time.time() - 60)
    model = declared().replacing(created_at=datetime(2000, 1, 1, tzinfo=UTC))
    year.fill(store, model, older_rows=0, rows_of_the_day=0)
    show(store, model, 5)
    assert cost(lambda: caught_up(store, model)) < OLD_ROWS / 4
    assert cost(lambda: read_recent(store, model, None, None, CLICK_WINDOW)) < OLD_ROWS / 4
    assert read_recent(store, model, None, None, CLICK_WINDOW).counts["predictions"] == 5


def selects_of_a_scrape_in_a_trial(store, rows):
    """The statements of a scrape, with so many settled rows in the trial's first arm."""
    model = declared().replacing(created_at=datetime(2000, 1, 1, tzinfo=UTC))
    tried = model.replacing(version="v2")
    trial = Trial(version="v2", against="v1", share=0.5, since=model.created_at)
    year.fill(store, model, older_rows=rows, rows_of_the_day=0)
    return selects_of(store, lambda: read_recent(store, model, trial, tried, CLICK_WINDOW))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_scrape_reads_the_table_only_for_the_features_of_a_sample(store, database):
    selects = selects_of_a_scrape_in_a_trial(store, rows=50)
    steps = []
    with database.connect() as connection:
        for statement, parameters in selects:
            if ".features" not in statement:
                plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
                steps += [step.detail for step in plan if "adclick_live" in step.detail]
    assert steps
    assert [step for step in steps if "COVERING INDEX" not in step] == []


def test_the_models_meet_without_a_pass_over_the_whole_trial(store, database, monkeypatch):
    monkeypatch.setattr(arms, "DUEL_ROWS", 200)
    selects = selects_of_a_scrape_in_a_trial(store, OLD_ROWS)
    duels = [select for select in selects if "AS people" in select[0]]
    (cost,) = costs_of(database, duels)
    assert cost < OLD_ROWS
