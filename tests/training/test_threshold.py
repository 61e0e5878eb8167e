import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split

from tests.support import COLUMNS, plain_pipeline, saved, visitors

COSTS = "--click-value=0.5", "--impression-cost=0.005"


def test_costs_set_the_threshold_and_show_the_profit(cli):
    evaluation = cli.train(visitors(), *COSTS)["evaluation"]
    _, fp, fn, tp = evaluation["confusion_matrix"].values()
    assert evaluation["threshold"] == 0.01
    assert evaluation["profit"] == pytest.approx(
        {
            "with_model": (0.5 * tp - 0.005 * (tp + fp)) / 80 * 1000,
            "showing_everyone": (0.5 * (tp + fn) - 0.005 * 80) / 80 * 1000,
        }
    )


def test_rare_clicks_default_to_the_click_rate_and_say_why(cli):
    table = visitors(6000, intercept=-23)
    train, _ = train_test_split(table, test_size=0.2, random_state=0)
    assert "0.5 would select next to nobody" in cli("train", saved(table)).out
    assert cli.json("versions")[0]["threshold"] == pytest.approx(train["Clicked"].mean())


def test_f1_is_tuned_on_the_training_rows_alone(cli):
    table = visitors(1000, intercept=-19)
    train, test = train_test_split(table, test_size=0.2, random_state=0)
    threshold = cli.train(table, "--threshold=f1")["threshold"]
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    scores = cross_val_predict(
        plain_pipeline(), train[COLUMNS], train["Clicked"], cv=folds, method="predict_proba"
    )[:, 1]
    best = max(f1_score(train["Clicked"], scores >= cut) for cut in np.arange(0.05, 1, 0.05))
    assert f1_score(train["Clicked"], scores >= threshold) > best - 0.03
    table.loc[test.index, "Clicked"] = 1 - test["Clicked"]
    assert cli.train(table, "--threshold=f1")["threshold"] == threshold


@pytest.mark.slow
@pytest.mark.parametrize("choice", [["--threshold=0.01"], COSTS])
def test_a_chosen_threshold_carries_over_to_the_same_features(cli, choice):
    cli.train(visitors(), *choice)
    assert "0.01 carries over from v1" in cli("train", saved(visitors(seed=1))).out
    cli.train(visitors(), "--feature=Salary")
    cli.train(visitors(), "--threshold=0.3")
    assert [version["threshold"] for version in cli.json("versions")] == [0.01, 0.01, 0.5, 0.3]
