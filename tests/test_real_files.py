"""Public files as people saved them. The figures come from plain scikit-learn and statsmodels."""

import io

import pandas as pd
import pytest
from scipy.special import logit

import adclick
from tests.support import pipeline_probabilities

# Real tables have shapes that generated ones lack, and each must be drawn without a warning.
pytestmark = [pytest.mark.draws_charts, pytest.mark.slow]


def options(target, numbers, categories=""):
    return [
        "--plain",
        f"--target={target}",
        *(f"--feature={column}" for column in numbers.split()),
        *(f"--categorical={column}" for column in categories.split()),
    ]


def matrix(card):
    return tuple(card["evaluation"]["confusion_matrix"].values())


def test_the_case_study_from_file_to_answer(cli, real, serve, tmp_path):
    printed = cli("train", real / "Facebook_Ads_2.csv").out
    for words in ("43 / 5 / 9 / 43", "86%", "0.9247", "0.3875", "Windows-1252", "adclick serve"):
        assert words in printed
    assert "Each 10,000 more Salary multiplies the odds of a click by 4.2." in printed
    server = serve()
    for minutes, salary, expected in [
        (35, 60000, 0.8049),
        (20, 30000, 0.0011),
        (32, 50000, 0.3252),
    ]:
        answer = server.answer("/predict", {"time_on_site": minutes, "salary": salary})
        assert answer["probability"] == pytest.approx(expected, abs=1e-4)
    card = server.answer("/model")
    assert card["evaluation"]["verdict"]["result"] == "better"
    assert card["evaluation"]["cross_validation"]["accuracy"] == pytest.approx(
        {"mean": 0.91, "std": 0.03}, abs=0.01
    )
    assert card["effects"][0]["coefficient"] == pytest.approx(0.3571, abs=1e-4)
    people = pd.read_csv(real / "Facebook_Ads_2.csv", encoding="cp1252").iloc[:, :2]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("models/v1/*"))
    assert not [cell for cell in people.stack() if cell.encode() in stored]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("facebook_ads.xlsx", [], (43, 5, 9, 43)),
        ("facebook_ads_currency.csv", [], (43, 5, 9, 43)),
        ("facebook_ads_lost_decimals.csv", ["--skip-bad-rows", "--plain"], (10, 2, 1, 7)),
        (
            "Facebook_Ads_2.csv",
            options("Clicked", "time_spent_on_site Salary", "Country"),
            (43, 5, 9, 43),
        ),
        ("social_network_ads.csv", options("Purchased", "Age EstimatedSalary"), (57, 1, 5, 17)),
    ],
)
def test_confusion_matrix(cli, real, name, arguments, expected):
    assert matrix(cli.train(real / name, *arguments)) == expected


def test_lost_decimals_are_refused_by_line(cli, real):
    message = cli.refusal("train", real / "facebook_ads_lost_decimals.csv")
    for words in ("2 bad rows", "line 2:", "line 3:", "decimal point", "--skip-bad-rows"):
        assert words in message


def test_churn_reads_three_decimals_as_decimals(cli, real):
    assert matrix(cli.train(real / "churn.csv", *options("churn", "age income tenure"))) == (
        27,
        4,
        5,
        4,
    )
    [probability] = pipeline_probabilities("models/v1", [{"age": 33, "income": 40, "tenure": 12}])
    assert probability == pytest.approx(0.512, abs=5e-4)


def test_fraud_gives_the_published_effects(cli, real):
    arguments = *options("Fraud", "Duration", "Day"), "--test-size=0", "--baseline=day=weekend"
    card = cli.train(real / "fraud.csv", *arguments)
    found = {effect["term"]: effect["coefficient"] for effect in card["effects"]}
    assert found == pytest.approx({"duration": -1.4637, "day=weekday": 2.5465}, abs=1e-4)
    assert card["threshold"] == pytest.approx(107 / 8793)


def test_heavy_tails_pass(cli, real):
    card = cli.train(
        real / "bank.csv", *options("Subscribed", "Age balance Duration", "Job Poutcome")
    )
    assert card["evaluation"]["roc_auc"] == pytest.approx(0.862, abs=0.005)


def test_criteo_keeps_every_row_and_is_worse(cli, real):
    numbers = " ".join(f"I{n}" for n in range(1, 14))
    card = cli.train(real / "criteo_sample.csv", *options("label", numbers, "C6 C9"))
    counts = {"read": 200, "skipped": 0, "train": 160, "test": 40}
    assert card["rows"] == counts | {"left_out": {}, "coverage": None}
    assert card["evaluation"]["verdict"]["result"] == "worse"


def test_open_bandit_is_split_by_time_and_not_shown_better(cli, real):
    features = options("click", "position", "user_feature_0 user_feature_1")
    card = cli.train(real / "open_bandit.csv", *features, "--time-column=timestamp")
    evaluation = card["evaluation"]
    assert (evaluation["rows"], evaluation["per_class"]["click"]["rows"]) == (2000, 12)
    assert evaluation["baseline"]["accuracy"] == pytest.approx(0.994)
    assert evaluation["verdict"]["result"] == "not_shown"
    assert card["threshold"] == pytest.approx(57 / 8000)


def test_eight_students_train(cli, real, tmp_path):
    arguments = "--feature=Hours Studied", "--target=Exam Result", "--test-size=0"
    card = cli.train(real / "study_hours.csv", *arguments)
    assert card["evaluation"]["method"] == "cross_validation"
    assert [term["kind"] for term in card["parameters"]["terms"]] == ["line"]
    (tmp_path / "new.csv").write_text("Hours Studied\n1\n6\n")
    assert pd.read_csv(io.StringIO(cli("predict", "new.csv").out))["prediction"].tolist() == [0, 1]


# With no model, and with the best of three kinds of boosting, as means over three seeds.
@pytest.mark.parametrize(
    ("name", "target", "numbers", "no_model", "boosting"),
    [
        ("avazu.csv", "click", [], 0.4704, 0.4323),
        ("criteo.tsv", "label", [f"I{n}" for n in range(1, 14)], 0.5132, 0.4519),
        ("social_network_ads.csv", "Purchased", ["Age", "EstimatedSalary"], 0.6567, 0.2510),
    ],
)
def test_the_default_model_nears_boosting(real, name, target, numbers, no_model, boosting):
    header = pd.read_csv(real / name, sep=None, engine="python", nrows=0)
    others = [column for column in header if column not in (target, *numbers, "User ID", "Gender")]
    models = [
        adclick.train(real / name, target=target, features=numbers, categorical=others, seed=seed)
        for seed in range(3)
    ]
    loss = sum(model.card.evaluation.log_loss for model in models) / 3
    assert (no_model - loss) / (no_model - boosting) > 0.88


def test_gradient_descent_reaches_the_fit_where_clicks_are_rare(cli, real):
    arguments = *options("Clicks", "", "age gender"), "--impressions=Impressions", "--test-size=0"
    arguments += "--categorical=xyz_campaign_id", "--solver=sgd"
    cli.train(real / "facebook_campaigns.csv", *arguments)
    rows = pd.DataFrame({"age": "30-34", "gender": ["F", "M"], "xyz_campaign_id": 1178})
    women, men = logit(adclick.load().predict(rows)["probability"])
    assert women - men == pytest.approx(0.3156, abs=1e-3)


def test_gradient_descent_comes_close(cli, real):
    card = cli.train(real / "Facebook_Ads_2.csv", "--solver=sgd")
    losses = card["training"]["loss_by_epoch"]
    assert card["evaluation"]["log_loss"] < 0.3875 * 1.05
    assert len(losses) > 5
    assert losses == sorted(losses, reverse=True)
