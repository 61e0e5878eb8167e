"""A feature that was declared as one kind, rolled back, and declared as the other."""

import json
from contextlib import closing

import pandas as pd
import pytest

import adclick
from adclick.loop.store import writes
from adclick.loop.store.database import Database
from adclick.settings import Settings
from tests.support import COLUMNS, VISITOR, visitors

SIZES = {"features": 42.0, "categorical": "large"}


def record(model, table, size):
    cells = table[list(COLUMNS)].itertuples(index=False)
    scored = [(dict(zip(VISITOR, row, strict=True), size=size), 0.5, None) for row in cells]
    rows = writes.new_rows(model, scored, 0.5)
    outcomes = [(row["id"], bool(click)) for row, click in zip(rows, table["Clicked"], strict=True)]
    with closing(Database(Settings())) as database:
        writes.commit(database, rows, outcomes, [])


@pytest.mark.slow
@pytest.mark.parametrize(("before", "now"), [list(SIZES), list(reversed(SIZES))])
def test_the_cells_of_the_other_kind_are_empty_to_every_reader(cli, models, before, now):
    abandoned = adclick.declare(models, **{before: "size"})
    cli("rollback")
    current = adclick.declare(models, **{now: "size"})
    # A replica that lags behind still records with the abandoned version.
    record(abandoned, visitors(200, seed=2), SIZES[before])
    record(current, visitors(100, seed=3), SIZES[now])

    cli("export", "rows.csv", "--click-window=0")
    sizes = pd.read_csv("rows.csv")["size"]
    assert sizes.isna().sum() == 200
    assert list(sizes.dropna()) == [SIZES[now]] * 100

    assert cli.json("evaluate", "--recorded", "--click-window=0")["rows"]["read"] == 300
    retrained = cli.json("retrain", "--click-window=0")
    assert retrained["data"]["empty_cells"] == {"size": 200}
    assert "42" not in json.dumps(retrained["features"][-1].get("levels"))
