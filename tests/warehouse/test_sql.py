"""The model as SQL, in real engines, against `predict`."""

import json
import random
import unicodedata
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import adclick
from adclick.scoring import sql_writer
from adclick.training.fitting import learn
from adclick.training.fitting.design import Shape
from tests.support import pipeline_probabilities, saved, visitors
from tests.warehouse import engines

DEVICE = "De\"vi'ce\\ `x`; --"
LEVELS = [
    "Phone",
    "Smart TV",
    "it's \\",
    '"); DROP TABLE t; --',
    "München",
    "${env:HOME}",
    "=1",
    "%",
]
CODES = [3, 14, 700, 12_000_000]


@pytest.fixture(
    params=[
        "duckdb",
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("spark", marks=pytest.mark.slow),
    ]
)
def engine(request):
    """Gives a model's scores of a table with the column n, in that column's order."""
    run = getattr(engines, f"on_{request.param}")
    if request.param == "postgres":
        run = partial(run, request.getfixturevalue("postgresql").new_database())
    if request.param == "spark":
        run = partial(run, request.getfixturevalue("spark"))

    def score(model, table, name="my table", **options):
        table = pa.table(table).append_column("n", pa.arange(0, len(pa.table(table))))
        scored = run(name, table, model.sql(request.param, name, **options))
        assert list(scored)[: table.num_columns] == table.column_names
        return scored.sort_values("n", ignore_index=True)

    return score


@pytest.fixture(scope="module")
def model():
    """It has curves, pairs of each kind, and gaps in all but `visits`."""
    generator, rows = np.random.default_rng(0), 12_000
    age, visits = generator.uniform(18, 80, rows), generator.poisson(3, rows)
    device, code = generator.integers(0, len(LEVELS), rows), generator.integers(0, len(CODES), rows)
    log_odds = 1 - ((age - 45) / 15) ** 2 + (device % 2) * (visits - 3) + 2 * (device % 4 == code)
    log_odds += (age > 50) * (visits - 3)
    table = pd.DataFrame(
        {
            "age": age,
            "visits": visits,
            DEVICE: np.take(LEVELS, device),
            "code": np.take(CODES, code),
        }
    )
    for column in ("age", DEVICE, "code"):
        table[column] = table[column].mask(generator.random(rows) < 0.05)
    table["Clicked"] = generator.random(rows) < expit(log_odds)
    model = adclick.train(
        table, features=["age", "visits"], categorical=[f"device={DEVICE}", "code"]
    )
    terms = model.card.parameters.terms
    assert {term.kind for term in terms} == {"curve", "levels", "pair"}
    pairs = {term.inputs for term in terms if term.kind == "pair"}
    assert {("age", "visits"), ("visits", "device"), ("device", "code")} <= pairs
    return model


def typed(level):
    """The level as people type it."""
    cases = st.sampled_from([level, level.lower(), level.upper(), level.replace(" ", " \t ")])
    padding = st.text(" \t\r\n\xa0", max_size=2)
    return st.tuples(padding, cases, padding).map("".join)


ROW = st.fixed_dictionaries(
    {
        "age": st.none() | st.just(np.nan) | st.floats(0, 99) | st.sampled_from([-1e100, 1e300]),
        "visits": st.none() | st.integers(-2, 12),
        DEVICE: st.none()
        | st.sampled_from([*LEVELS, "N/A", "", "'=1", "never seen", "smarttv"]).flatmap(typed),
        "code": st.none() | st.sampled_from([*CODES, 0, 30, 70]),
    }
)
STORED = {
    "integers": lambda code: code,
    "floats": float,
    "text": lambda code: f" {code}.00",
}


def assert_same(scored, expected):
    for column in ("probability", "prediction"):
        found, wanted = (frame[column].astype(float) for frame in (scored, expected))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9)


@pytest.mark.parametrize("stored", STORED)
def test_it_equals_predict(engine, model, stored):
    rows = []

    # An engine takes long to start a query, so all the generated rows go into one.
    @settings(max_examples=500, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(ROW)
    def gather(row):
        rows.append(row | {"code": None if row["code"] is None else STORED[stored](row["code"])})

    gather()
    table = pa.Table.from_pylist(rows)
    expected = model.predict(table.to_pandas(), details=True)
    assert 100 < expected["probability"].count() < len(rows)
    assert_same(engine(model, table), expected)


def random_spellings(generator):
    """Yields texts from all over Unicode, each in several forms, and with odd spaces and cases."""
    characters = [c for c in map(chr, range(1, 0x20000)) if unicodedata.category(c)[0] != "C"]
    changing = [c for c in characters if unicodedata.normalize("NFKC", c).casefold() != c]
    for _ in range(60):
        pools = generator.choices([characters, changing, "aI1-.0,'= \t\x1f\u2003"], k=3)
        text = "".join(map(generator.choice, pools))
        yield from (text, text.swapcase(), f"\u2009{text}", unicodedata.normalize("NFKD", text))


@pytest.fixture(scope="module")
def spelled():
    texts = ["Acme™", "Shop now…", "50 m²", "İzmir", "izmir", "Straße", "STRASSE", "7", "1-2.0"]
    texts += ["\uff2e/\uff21", "a" + " " * 20 + "b", *random_spellings(random.Random(0))]
    table = pd.DataFrame({"ad": texts, "shown": 200})
    table["clicks"] = np.random.default_rng(0).integers(1, 150, len(texts))
    options = {"target": "clicks", "impressions": "shown", "categorical": "ad", "test_size": 0}
    return adclick.train(table, **options), table[["ad"]]


def test_every_spelling_that_training_saw_matches(engine, spelled):
    model, table = spelled
    expected = model.predict(table)
    assert expected["probability"].nunique() > 50
    assert_same(engine(model, table), expected)


def test_a_long_query_is_compact_and_is_refused_past_the_limit(many_levels, model, monkeypatch):
    assert len(many_levels[0].sql("bigquery", "t")) < 500_000
    monkeypatch.setitem(sql_writer._LONGEST_QUERY, "trino", 1000)
    with pytest.raises(adclick.AdclickError, match="trino takes at most 1,000"):
        model.sql("trino", "t")


def test_snowflake_takes_a_name_in_quotes_as_it_is(model):
    query = model.sql("snowflake", 'shop."ads"', column={"age": '"age"'})
    assert all(name in query for name in ('"SHOP"."ads"', 't."age"', 't."VISITS"'))


def test_it_chooses_the_level_that_predict_does(engine, model, cli):
    table = pd.DataFrame({"age": np.linspace(18, 80, 60), "visits": np.arange(60) % 7})
    table["kind"] = np.resize(CODES, 60)
    scored = engine(model, table, choose="device", column={"code": "kind"}, threshold=0.9)
    tried = [
        model.predict(table.assign(device=level, code=table["kind"]))["probability"]
        for level in LEVELS
    ]
    assert list(scored["best_device"]) == list(np.take(LEVELS, np.argmax(tried, axis=0)))
    best = np.max(tried, axis=0)
    assert_same(scored, pd.DataFrame({"probability": best, "prediction": best >= 0.9}))


@pytest.mark.slow
def test_ten_thousand_levels_are_joined_and_never_compared_one_by_one(engine, many_levels):
    model, table = many_levels
    assert_same(engine(model, table[::7].reset_index(drop=True)), model.predict(table[::7]))
    query = sqlglot.parse_one(model.sql("duckdb", "t"), "duckdb")
    for_each_row = [*query.expressions, *(join.args["on"] for join in query.args["joins"])]
    assert sum(len(list(part.walk())) for part in for_each_row) < 200


@pytest.fixture(scope="module")
def many_levels():
    table = pd.DataFrame({"ad": [f"ad{n}" for n in range(10_000)], "shown": 100})
    table["clicks"] = np.random.default_rng(0).integers(1, 60, 10_000)
    model = adclick.train(table, target="clicks", impressions="shown", categorical="ad")
    assert len(model.card.features[0].levels) == 10_000
    return model, table


@pytest.fixture(scope="module")
def many_pairs():
    """It has all 66 pairs of 12 features. Only that of the two widest is too large for an array."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame({f"x{n}": generator.normal(size=400) for n in range(4)})
    numbers = list(table)
    for n, levels in enumerate([2, 2, 3, 3, 4, 8, 35, 35]):
        table[f"c{n}"] = [f"v{code}" for code in generator.integers(0, levels, 400)]
    features = list(table)
    table = table.mask(generator.random(table.shape) < 0.03)
    counts = table.assign(shown=100, clicks=generator.integers(1, 60, 400))
    options = {"target": "clicks", "impressions": "shown", "test_size": 0}
    shape = Shape(pairs=tuple(combinations(features, 2)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learn, "best_shape", lambda design, seed: shape)
        model = adclick.train(counts, features=numbers, categorical=features[4:], **options)
    assert sum(term.kind == "pair" for term in model.card.parameters.terms) == 66
    table.loc[:20, "c7"] = "never seen"
    return model, table


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["duckdb", "sqlite", "postgres"], indirect=True)
def test_more_pairs_than_sqlite_can_join(engine, many_pairs):
    model, table = many_pairs
    assert_same(engine(model, table), model.predict(table))


@pytest.mark.slow
def test_many_pairs_stay_within_the_limits_of_trino_and_bigquery(many_pairs):
    model, _ = many_pairs
    query = sqlglot.parse_one(model.sql("trino", "t"), "trino")
    assert len(query.args["joins"]) == 12 + 1
    assert max(len(array.expressions) for array in query.find_all(sqlglot.exp.Array)) == 254
    methods = list(query.find_all(sqlglot.exp.Try))
    assert max(len(list(method.find_all(sqlglot.exp.Bracket))) for method in methods) == 5
    # BigQuery reads (0) as a number, so an array of them has no STRUCT type.
    assert "STRUCT<column1 INT64>" not in model.sql("bigquery", "t")


def test_trino_gets_many_levels_as_json_in_which_text_stays_text(model, monkeypatch):
    monkeypatch.setattr(sql_writer, "_MOST_TRINO_VALUES", 0)
    query = sqlglot.parse_one(model.sql("trino", "t"), "trino")
    texts = set()
    for parsed in query.find_all(sqlglot.exp.ParseJSON):
        texts.update(row[0] for row in json.loads(parsed.this.name))
    assert {level.lower() for level in LEVELS} <= texts


def test_more_joins_than_sqlite_takes_are_refused(model, monkeypatch):
    monkeypatch.setattr(sql_writer, "_MOST_SQLITE_JOINS", 3)
    with pytest.raises(adclick.AdclickError, match="4 joins, and sqlite takes at most 3"):
        model.sql("sqlite", "t")


def test_the_command_reads_the_columns_that_the_model_was_trained_on(cli):
    table = visitors().set_axis(["time_on_site", "SALARY", "Clicked"], axis=1)
    cli.train(table, "--plain")
    cli("declare", "--feature=age", "--categorical=plan")
    query = cli("sql", "--dialect=sqlite", "--table=visitors").out
    scored = engines.on_sqlite("visitors", pa.table(table), query)
    rows = table.set_axis(["time_on_site", "salary", "Clicked"], axis=1)
    assert [*scored["probability"]] == pytest.approx(pipeline_probabilities("models/v1", rows))


def test_sqlite_scores_numbers_kept_as_text_and_no_other_text(cli):
    cli.train(saved(visitors()), "--plain")
    table = pa.table({"Time Spent on Site": ["35"] * 3, "Salary": ["60000", "", "$60,000"]})
    query = cli("sql", "--dialect=sqlite", "--table=t").out
    (expected,) = pipeline_probabilities("models/v1", [{"time_on_site": 35, "salary": 60000}])
    scored = engines.on_sqlite("t", table, query)["probability"]
    assert [*scored] == pytest.approx([expected, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "trino"])
def test_the_other_dialects_parse_and_keep_text_as_text(model, dialect):
    (query,) = sqlglot.parse(model.sql(dialect, "shop.vis'it\"o`rs", choose="code"), dialect)
    assert [table.name for table in query.find_all(sqlglot.exp.Table)] == ["vis'it\"o`rs"]
    assert DEVICE in {column.name for column in query.find_all(sqlglot.exp.Column)}
    texts = {literal.name for literal in query.find_all(sqlglot.exp.Literal)}
    assert {level.lower() for level in LEVELS[:5]} <= texts


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--dialect=oracle --table=t", "--dialect takes one of duckdb"),
        ("--dialect=spark --table=${a}", "as a variable"),
        ("--dialect=duckdb --table=a..b", "NAME, SCHEMA.NAME or CATALOG"),
        ("--dialect=duckdb --table=t --column=age=x", "NAME is one of"),
        ("--dialect=duckdb --table=t --choose=salary", "takes a category"),
    ],
)
def test_refusals(cli, models, options, words):
    assert words in cli.refusal("sql", *options.split())
