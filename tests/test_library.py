"""The Python library gives what the commands give."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import adclick
from adclick.tables.formats import frame as frames
from tests.support import MIXED_OPTIONS, ROOT, mixed, run, saved, visitors

MIXED = {"features": ["Age", "Visits"], "categorical": "Device"}


@pytest.fixture(scope="module")
def model():
    return adclick.train(mixed(), **MIXED)


@pytest.mark.draws_charts
def test_the_docs_code_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    exec(code, names := {})
    scored = names["scored"]
    assert names["auc"] == pytest.approx(roc_auc_score(scored.Bought, scored.probability))
    assert Path("report.html").read_bytes() == Path("models/v1/report.html").read_bytes()
    assert names["model"].save_report("again.html").read_bytes() == Path("report.html").read_bytes()


def test_importing_loads_nothing_heavy():
    code = "import sys, adclick; print({'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    assert run(sys.executable, "-c", code) == "set()\n"


def test_a_frame_gives_the_commands_model_and_answers(cli, model):
    assert not list(Path().iterdir())
    card = cli.train(mixed(), *MIXED_OPTIONS)
    ours = model.card.model_dump(mode="json")
    assert ours["version"] == "unsaved"
    assert (ours["parameters"], ours["evaluation"]) == (card["parameters"], card["evaluation"])
    cli("predict", "table.csv", "--output", "scored.csv")
    expected = pd.read_csv("scored.csv")[["probability", "prediction"]]
    pd.testing.assert_frame_equal(model.predict(mixed()), expected)
    tested = model.evaluate(mixed())
    assert tested.model_dump(mode="json") == cli.json("evaluate", "table.csv")["evaluation"]
    assert "very file" not in str(tested.notes)


def mixing(table):
    kinds = [str, np.float32, np.int64, float]
    visits = [kinds[row % 4](count) for row, count in enumerate(table.Visits)]
    return table.assign(
        Visits=pd.Series(visits, dtype=object),
        Age=table.Age.astype(object).where(table.Age.notna(), pd.NA),
        Device=table.Device.astype(object).replace("3", 3),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        mixing,
        lambda t: mixing(t).astype({"Device": "category"}),
        lambda t: t.convert_dtypes().astype({"Clicked": "boolean"}),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype("category"),
        lambda t: t.astype({"Age": "float16", "Visits": "Sparse[int]", "Clicked": bool}),
        lambda t: t.assign(Age=pd.to_timedelta(t.Age, unit="min")),
        lambda t: t.assign(Age=pd.to_timedelta(t.Age, unit="min").astype(object)),
        lambda t: t.assign(Tags=[[1, "a"]] * len(t), Band=pd.cut(t.Visits, 3), Turn=1j),
        lambda t: t.assign(Note=pd.Series(["cut \ud83d"] * len(t), dtype=object)),
        lambda t: t.set_index(["Device", "Visits"]),
        lambda t: t.set_axis(["same"] * len(t)),
    ],
)
def test_types_and_index_change_nothing(model, change, monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_ROWS", 250)
    table = change(mixed())
    before = table.copy()
    assert adclick.train(table, **MIXED).card.parameters == model.card.parameters
    expected = model.predict(mixed()).set_axis(table.index)
    pd.testing.assert_frame_equal(model.predict(table), expected)
    assert table.equals(before)


def test_keywords_take_pythons_types(model):
    table = mixed().set_axis(range(4), axis=1)
    other = adclick.train(
        table, features=table.columns[:2], categorical=2, target=3, positive=True, seed=np.int64(0)
    )
    assert np.allclose(other.predict(table), model.predict(mixed()))
    card = adclick.train(mixed(), **MIXED, threshold=0.3, baseline={"Device": 3}).card
    assert card.threshold == 0.3
    assert {effect.baseline for effect in card.effects if "device" in effect.term} == {"3"}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"test_size": 2}, "test_size is a share"),
        ({"seed": 1.5}, "seed: "),
        ({"scaler": "robust"}, "scaler: .*minmax"),
        ({"threshold": [1]}, "threshold takes"),
        ({"click_value": 1}, "click_value and impression_cost"),
        ({"features": "Salery"}, "Choose columns with features, categorical and target"),
        ({"sheet": "May"}, "only for files"),
        ({"decimal": ";"}, "^decimal takes"),
    ],
)
def test_an_error_names_the_keyword(keywords, words):
    with pytest.raises(adclick.AdclickError, match=words) as error:
        adclick.train(visitors(), **keywords)
    assert "--" not in str(error.value)


def test_a_frame_gets_no_advice_for_files():
    with pytest.raises(adclick.AdclickError, match='columns are "0", "1", "2"'):
        adclick.train(pd.DataFrame(visitors().to_numpy()))


def test_a_bad_row_is_named_by_its_index_and_never_scored(model):
    table = mixed().astype({"Age": object}).rename(index="v{}".format)
    table.loc["v5", "Age"] = "old"
    with pytest.raises(adclick.AdclickError, match=r"""index 'v5': "old".*\n.*skip_bad_rows"""):
        adclick.train(table, **MIXED)
    with pytest.raises(adclick.AdclickError, match=r"index 7 \(position 5\)"):
        model.predict(table.set_axis([7] * len(table)))
    assert model.evaluate(table, skip_bad_rows=True).skipped == 1
    table.loc["v9"] = None
    scored = model.predict(table, details=True)
    for unscored in scored.probability.isna(), scored.prediction.isna(), scored.not_scored.notna():
        assert scored.index[unscored].tolist() == ["v5", "v9"]
    assert model.predict(table[:0]).shape == (0, 2)


@pytest.mark.parametrize("column", ["Visitor", "Household"])
def test_evaluate_counts_a_repeated_visitor_as_one(column):
    table = visitors().assign(**{column: range(400)})
    model = adclick.train(table, group="Household" if column == "Household" else None)
    repeated = pd.concat([table] * 9)
    once, grouped, ungrouped = (
        np.ptp(model.evaluate(rows).verdict.interval)
        for rows in (table, repeated, repeated.drop(columns=column))
    )
    assert (grouped, ungrouped) == pytest.approx((once, once / 3), rel=0.15)


def test_a_notebook_shows_the_verdict_and_text_as_text():
    table = visitors().astype({"Salary": object})
    adclick.train(saved(table), models="models")
    table.loc[3, "Salary"] = "<script>"
    model = adclick.train(table, models="models", skip_bad_rows=True, no_promote=True)
    shown = model._repr_html_()
    for words in "The model is better", "&lt;script&gt;", "not promoted: no_promote":
        assert words in shown
    assert "<script>" not in shown
    assert adclick.load("models").card.version == "v1"


CELLS = {
    "Age": st.floats(0, 99) | st.sampled_from([np.nan, np.inf, -1.0]),
    "Visits": st.integers(-1, 9) | st.just(np.nan),
    "Device": st.sampled_from(["phone", " PHONE", "3", "3.0", "new", "N/A", "1.2E+17", None]),
    "Note": st.sampled_from(["", "a", "Total"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["str", "category"])
def test_a_clean_frame_scores_as_the_reader_would_have_it(trained, kind):
    model = adclick.load(trained, "v3")

    @given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=3), st.sampled_from([1, 60]))
    def check(rows, copies):
        frame = pd.DataFrame(rows * copies).astype({"Device": kind})
        read = model.predict(frame, details=True)
        if read["not_scored"].notna().any():
            with pytest.raises(adclick.AdclickError, match="bad row"):
                model.predict(frame)
        else:
            expected = read[["probability", "prediction"]].astype({"prediction": int})
            pd.testing.assert_frame_equal(model.predict(frame), expected, rtol=0, atol=1e-12)

    check()


def test_the_keywords_of_train_are_the_options_of_the_command(cli):
    keywords = inspect.signature(adclick.train).parameters.keys() - {"data", "progress"}
    flags = set(re.findall(r"^  --([a-z-]+)", cli("train", "--help").out, re.MULTILINE))
    assert {keyword.replace("_", "-") for keyword in keywords} ^ flags == {
        "features",
        "feature",
        "json",
        "help",
    }
    with pytest.raises(TypeError, match="treshold"):
        adclick.train(visitors(), treshold=0.3)


def test_a_baseline_may_name_the_column_also_on_the_command_line(cli):
    card = cli.train(mixed(), "--categorical", "kind=Device", "--baseline", "Device=desktop")
    assert {effect["baseline"] for effect in card["effects"]} == {"desktop"}


@pytest.mark.parametrize("label", [" Device Type ", "DEVICE TYPE", "DeviceType", "device_type"])
def test_a_baselines_column_may_be_spelled_loosely_and_none_is_the_default(label):
    frame = mixed().rename(columns={"Device": " Device Type "})
    model = adclick.train(frame, baseline={label: "desktop"}, plain=None, seed=None)
    assert "desktop" in {effect.baseline for effect in model.card.effects}
