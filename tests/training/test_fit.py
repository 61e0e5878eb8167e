import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import adclick
from adclick.model.inputs import DEFAULT_FEATURES
from adclick.options import TrainingOptions
from adclick.tables.dataset import Dataset
from adclick.training.fitting.learn import learn
from adclick.training.recipe import Recipe, training_of
from tests.support import (
    COLUMNS,
    MIXED_OPTIONS,
    VISITOR,
    mixed,
    pipeline_probabilities,
    plain_pipeline,
    saved,
    visitors,
)


def probability(version="v1", **visitor):
    return pipeline_probabilities(f"models/{version}", [visitor or VISITOR])[0]


@pytest.mark.parametrize(("test_size", "seed"), [(0.2, 0), (0.35, 7)])
def test_the_model_is_plain_scikit_learns(cli, test_size, seed):
    card = cli.train(visitors(), "--test-size", test_size, "--seed", seed)
    train, test = train_test_split(visitors(), test_size=test_size, random_state=seed)
    plain = plain_pipeline().fit(train[COLUMNS].to_numpy(), train["Clicked"])
    expected = plain.predict_proba(test[COLUMNS].to_numpy())[:, 1]
    counts = confusion_matrix(test["Clicked"], expected >= 0.5).ravel().tolist()
    assert list(card["evaluation"]["confusion_matrix"].values()) == counts
    assert card["evaluation"]["log_loss"] == pytest.approx(log_loss(test["Clicked"], expected))
    assert probability() == pytest.approx(plain.predict_proba([[35, 60000]])[0, 1])
    assert card == {**json.loads(Path("models/v1/model.json").read_text()), "promoted": True}


@pytest.mark.slow
@pytest.mark.parametrize("count", [300_000, 1_000_000])
def test_rare_clicks_are_calibrated(count):
    table = visitors(count, intercept=-28.5)
    rows, clicked = table[COLUMNS].set_axis(list(VISITOR), axis=1), table["Clicked"].to_numpy(bool)
    assert clicked.mean() < 0.0005
    recipe = Recipe(DEFAULT_FEATURES, training_of(TrainingOptions()))
    model = learn(Dataset(rows, clicked, np.ones(count)), recipe)
    probabilities, _ = model.scorer.score_columns(rows)
    assert probabilities.sum() == pytest.approx(clicked.sum(), rel=0.001)
    plain = plain_pipeline().fit(rows, clicked)
    assert [line.weight for line in model.parameters.terms] == pytest.approx(
        plain[-1].coef_[0] / plain[0].scale_, 1e-3
    )


def test_gaps_and_categories_are_fitted_as_plain_scikit_learn_would(cli):
    table = mixed()
    cli.train(table, *MIXED_OPTIONS, "--test-size=0", "--plain")
    plain = make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["Age", "Visits"]),
            (MissingIndicator(), ["Age"]),
            (OneHotEncoder(min_frequency=10), ["Device"]),
        ),
        LogisticRegression(tol=1e-8),
    ).fit(table, table["Clicked"])
    assert pipeline_probabilities("models/v1", table) == pytest.approx(
        plain.predict_proba(table)[:, 1], abs=1e-5
    )


def test_the_pipeline_holds_nothing_of_adclick(trained):
    assert b"adclick" not in (trained / "v3" / "pipeline.joblib").read_bytes()


def test_down_sampled_non_clicks_are_corrected_for(cli):
    plain = cli.train(visitors())["evaluation"]["per_class"]
    card = cli.train(visitors(), "--negative-sample-rate", 0.01)
    p = probability("v1")
    assert probability("v2") == pytest.approx(p / (p + (1 - p) / 0.01))
    assert card["evaluation"]["per_class"]["no_click"]["rows"] == 100 * plain["no_click"]["rows"]
    assert card["threshold_source"] == "click_rate"


def test_one_blank_does_not_make_null_score_wildly(cli):
    table = visitors()
    table.loc[5, "Salary"] = np.nan
    assert "1 empty cell" in cli("train", saved(table)).out
    typical = probability(time_on_site=33, salary=table["Salary"].median())
    assert probability(time_on_site=33, salary=np.nan) == pytest.approx(typical, abs=0.2)


def test_a_later_model_goes_on_accepting_null(cli):
    cli.train(visitors().assign(Salary=lambda table: table["Salary"].mask(table.index == 5)))
    assert [f["accepts_null"] for f in cli.train(visitors())["features"]] == [False, True]


@pytest.mark.draws_charts
def test_pooled_levels_are_not_published(cli):
    levels = cli.train(mixed(), *MIXED_OPTIONS)["features"][2]["levels"]
    assert sorted(levels) == ["3", "desktop", "phone"]
    for name in ("model.json", "report.html", "pipeline.joblib"):
        assert b"fridge" not in Path("models/v1", name).read_bytes().lower()


def test_only_a_plain_model_caps_its_levels(cli):
    table = visitors(6000).assign(Page=[f"page {n % 150}" for n in range(6000)])
    for options, levels in [(["--plain"], 99), ([], 150)]:
        card = cli.train(table, "--categorical=Page", *options)
        assert len(card["features"][0]["levels"]) == levels


def test_a_time_column_holds_out_the_latest_rows(cli):
    table = visitors(100).assign(When=pd.date_range("2024-01-01", periods=100).strftime("%d/%m/%Y"))
    cli.train(table.sample(frac=1, random_state=0), "--time-column=When")
    with np.load("models/v1/holdout.npz") as holdout:
        assert sorted(holdout) == ["labels", "scores"]
        assert holdout["labels"].tolist() == table["Clicked"][80:].tolist()


def test_positive_names_the_click(cli):
    cli.train(visitors())
    words = visitors().assign(Clicked=lambda table: table["Clicked"].map({1: "Won", 0: "Lost"}))
    cli.train(words, "--positive=lost")
    assert probability("v2") == pytest.approx(1 - probability("v1"))


def test_two_rows_train_with_undefined_figures_null(cli):
    table = pd.DataFrame({COLUMNS[0]: [1, 9], COLUMNS[1]: [5, 5], "Clicked": [0, 1]})
    evaluation = cli.train(table)["evaluation"]
    assert (evaluation["accuracy"], evaluation["roc_auc"], evaluation["log_loss"]) == (None,) * 3
    assert "too few" in cli("train", saved(table)).out


@pytest.mark.slow
@pytest.mark.parametrize("scaler", ["standard", "minmax"])
@pytest.mark.parametrize(("usual", "odd"), [(0.3, 0.1 + 0.2), (0, 1e-200), (1e100, 1e100)])
def test_a_number_that_varies_by_rounding_alone_is_constant(cli, scaler, usual, odd):
    table = visitors().assign(Odd=np.where(np.arange(400) % 100 == 7, odd, usual))
    options = "--feature=Salary", "--feature=Odd", f"--scaler={scaler}"
    card = cli.train(table, *options)
    assert "constant" in card["effects"][1]["note"]
    rows = pd.DataFrame({"Salary": 50_000, "Odd": [usual, usual + 0.01]})
    first, second = adclick.load().predict(rows)["probability"]
    assert first == pytest.approx(second)
