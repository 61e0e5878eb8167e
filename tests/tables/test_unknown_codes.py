"""A code for unknown is empty, and an absurd number is not scored, wherever a model is used."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

import adclick
from adclick.errors import DataError
from adclick.tables.columns.outliers import absurd_values, plausible_bounds, unknown_codes
from tests.support import pipeline_probabilities, saved, visitors
from tests.warehouse import engines

OPTIONS = ["--feature=Member", "--feature=Age", "--plain"]


def members(code):
    generator = np.random.default_rng(0)
    age = generator.integers(18, 80, 600).astype(float)
    member = generator.integers(0, 2, 600).astype(float)
    clicked = generator.random(600) < expit((age - 50) / 10 + member)
    age[::20] = code
    member[::31] = code
    return pd.DataFrame({"Member": member, "Age": age, "Clicked": clicked * 1})


@pytest.mark.parametrize("share", [0.01, 0.3, 0.95])
@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [(0, 2, [-999]), (18, 100, [998, 999]), (0, 11, [99]), (2000, 2025, [9999]), (0, 9**5, [-99])],
)
def test_a_code_is_found_whatever_its_share(low, high, codes, share):
    generator = np.random.default_rng(0)
    values = generator.integers(low, high, 2000).astype(float)
    assert unknown_codes(values) == []
    values[: int(2000 * share)] = np.resize(codes, int(2000 * share))
    assert unknown_codes(values) == codes


def test_prices_flags_and_heavy_tails_hold_no_code():
    generator = np.random.default_rng(0)
    columns = [generator.choice(values, 500) for values in ([9, 19, 99], [0, 999], [499, 749, 999])]
    columns += [generator.lognormal(2, 2, 20_000).round() for _ in range(10)]
    columns += [generator.normal(0, 300, 20_000).round()]
    assert [unknown_codes(values * 1.0) for values in columns] == [[]] * len(columns)


@pytest.mark.parametrize("spread", [0.1, 1, 2])
def test_the_bounds_are_where_training_would_call_one_more_value_absurd(spread):
    values = np.random.default_rng(0).lognormal(3, spread, 500)
    bounds = plausible_bounds(values)
    assert not bounds.exclude(values).any()
    assert not absurd_values(np.append(values, 0.9 * bounds.high))[-1]
    assert absurd_values(np.append(values, 1.1 * bounds.high))[-1]


@pytest.mark.slow
def test_a_code_scores_as_an_empty_cell_everywhere(cli, serve):
    blank = members(np.nan)
    expected = adclick.train(blank, features=["Member", "Age"], plain=True).predict(blank)
    expected = pytest.approx(expected["probability"].tolist())
    table = members(-999)
    printed = " ".join(cli("train", saved(table), *OPTIONS).out.split())
    assert 'Read -999 in "Age" as a code for unknown: 30 cells' in printed

    cli("predict", "table.csv", "--output=scored.csv")
    assert pd.read_csv("scored.csv")["probability"].tolist() == expected
    model = adclick.load("models")
    assert model.predict(table)["probability"].tolist() == expected
    assert pipeline_probabilities("models/v1", table).tolist() == expected
    for dialect, run in {"duckdb": engines.on_duckdb, "sqlite": engines.on_sqlite}.items():
        scored = run("t", pa.table(table.assign(n=table.index)), model.sql(dialect, "t"))
        assert scored.sort_values("n")["probability"].tolist() == expected
    server = serve()
    rows = table[["Member", "Age"]].rename(columns=str.lower).to_dict("records")
    assert server.answer("/predict/batch", {"instances": rows})["probabilities"] == expected
    assert server.answer("/predict", rows[0]) | {"request_id": 0} == (
        server.answer("/predict", {"member": None, "age": None}) | {"request_id": 0}
    )


def test_the_next_version_keeps_a_code_that_its_table_lacks(cli):
    cli.train(members(-999), *OPTIONS)
    card = cli.train(members(np.nan).dropna(), *OPTIONS)
    assert [feature["unknown_codes"] for feature in card["features"]] == [[-999], [-999]]


def test_a_row_that_training_skipped_as_absurd_is_not_scored(cli):
    table = members(np.nan)
    table.loc[5, "Age"] = 3_512_345
    cli("train", saved(table), *OPTIONS, "--skip-bad-rows")
    cli("predict", "table.csv", "--output=scored.csv")
    reasons = pd.read_csv("scored.csv")["not_scored"].dropna()
    assert list(reasons.index) == [5]
    assert "absurdly far" in reasons[5]
    model = adclick.load("models")
    with pytest.raises(DataError, match="absurdly far"):
        model.predict(table[5:6])
    scored = engines.on_duckdb("t", pa.table(table[4:6]), model.sql("duckdb", "t"))
    assert scored.sort_values("Age")["probability"].isna().tolist() == [False, True]


@pytest.mark.slow
def test_a_code_is_the_one_negative_value_that_a_salary_may_have(cli, serve):
    table = visitors()
    table.loc[::20, "Salary"] = -999
    card = cli.train(table, "--plain")
    assert card["data"]["empty_cells"] == {"salary": 20}
    assert any("-999 stands for unknown" in note for note in card["notes"])
    rows = pd.DataFrame({"time_on_site": 35, "salary": [-999, None, -5]})
    scored = adclick.load("models").predict(rows, details=True)
    unknown = pytest.approx(scored["probability"][1])
    assert scored["probability"][0] == unknown
    assert "below zero" in scored["not_scored"][2]
    server = serve()
    visitor = {"time_on_site": 35, "salary": -999}
    assert server.answer("/predict", visitor)["probability"] == unknown
    assert server.answer("/predict/batch", {"instances": [visitor]})["probabilities"] == [unknown]
    assert server.post("/predict", json=visitor | {"salary": -5}).status_code == 422
    assert "-999 counts as null" in server.get("/openapi.json").text
