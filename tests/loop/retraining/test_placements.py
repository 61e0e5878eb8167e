"""Models and exports from the feedback of a generated site, with placements and slots."""

import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import adclick
from adclick.loop.results.recent import read_recent
from adclick.loop.store.settled import settled_rows
from adclick.registry.folder import ModelFolder
from tests.loop.worlds import record

ADS = pd.DataFrame({"ad": ["A", "B"]})
# Everywhere, B has twice the odds of A.
ADVANTAGE = np.log(2)
MAIL = "mail, 100%2C"


def traffic(count, rate, share_of_b, seed=0):
    generator = np.random.default_rng(seed)
    is_b = generator.random(count) < share_of_b
    clicked = generator.random(count) < expit(logit(rate) + ADVANTAGE * is_b)
    return ADS.iloc[is_b.astype(int)], clicked


def record_a_site(seed=0, version=None):
    """The worse ad runs mostly in the mail, which is clicked most, and in the first slot."""
    mail = traffic(3000, 0.3, 0.15, seed)
    banner = traffic(6000, 0.02, 0.85, seed + 1)
    second_slot = traffic(3000, 0.002, 0.9, seed + 2)
    order = np.random.default_rng(seed).permutation(12_000)
    record(
        pd.concat([mail[0], banner[0], second_slot[0]]).iloc[order],
        np.concatenate([mail[1], banner[1], second_slot[1]])[order],
        version=version,
        placement=np.repeat([MAIL, "banner", MAIL], [3000, 6000, 3000])[order],
        slot=np.repeat([0, 1], [9000, 3000])[order],
    )
    return np.concatenate([mail[1], banner[1]]).mean()


def train(inverted=False, rate=0.08, **options):
    rows, clicked = traffic(4000, rate, 0.5, seed=9)
    if inverted:
        rows = rows.replace({"A": "B", "B": "A"})
    adclick.train(rows.assign(Clicked=clicked), models="models", **options)


def recent(store):
    return read_recent(store, ModelFolder("models").load().model, None, None, click_window=0)


@pytest.mark.slow
@pytest.mark.parametrize("is_blank", [True, False])
def test_retraining_blames_no_ad_for_its_slot_or_placement(cli, is_blank):
    if is_blank:
        cli("declare", "--categorical=ad")
    else:
        train(inverted=True)
    rate = record_a_site()
    model = adclick.retrain(click_window=0)
    chances = model.predict(ADS)["probability"].to_numpy()
    assert np.diff(logit(chances)) == pytest.approx(ADVANTAGE, abs=0.3)
    assert chances[0] < rate < chances[1]
    assert (model.card.rows.read, model.card.rows.skipped) == (9000, 0)


def test_a_placement_that_is_a_feature_too_keeps_its_rate(cli):
    cli("declare", "--categorical=ad", "--categorical=place")
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"ad": "A", "place": generator.choice(["mail", "banner"], 6000)})
    clicked = generator.random(6000) < np.where(rows.place == "mail", 0.3, 0.03)
    record(rows, clicked, placement=rows.place.to_numpy())
    chances = adclick.retrain(click_window=0).predict(rows)["probability"].to_numpy()
    assert chances[rows.place == "mail"].mean() == pytest.approx(0.3, abs=0.03)


def test_every_judge_prefers_the_model_that_is_right_within_a_placement(cli, store):
    train()
    train(inverted=True, no_promote=True)
    cli("promote", "v2", "--share=0.5")
    record_a_site()
    shadow = cli.json("evaluate", "--recorded", "--version=v2", "--click-window=0")
    assert shadow["comparison"]["result"] == "worse"
    duel = cli.json("versions", "--click-window=0")[1]["trial"]["models"]
    assert (duel["result"], duel["log_loss"]["result"], duel["rows"]) == ("worse", "worse", 9000)
    live = recent(store).settled
    assert len(live.clicked) == 9000
    is_b = live.probabilities == live.probabilities.max()
    rates = [np.average(live.clicked[rows], weights=live.weights[rows]) for rows in (~is_b, is_b)]
    assert np.diff(logit(rates)) == pytest.approx(ADVANTAGE, abs=0.3)


def test_clicks_are_lost_in_one_placement_and_a_quiet_one_has_lost_none(cli):
    train()
    record(*traffic(2000, 0.2, 0.5), placement=MAIL)
    record(*traffic(4000, 0.003, 0.5), placement="footer")
    rows, clicked = traffic(4000, 0.2, 0.5, seed=1)
    is_mail = np.arange(4000) % 2 == 0
    record(rows, clicked & ~is_mail, placement=np.where(is_mail, MAIL, "banner"))
    model = adclick.retrain(click_window=0)
    (note,) = [note for note in model.notes if "clicks were lost" in note]
    assert MAIL in note
    assert model.card.rows.skipped == pytest.approx(2000, abs=30)


def test_a_click_only_placement_is_found_and_one_with_many_clicks_is_not(store):
    train(rate=0.01)
    rows, clicked = traffic(3000, 0.5, 0.5)
    record(rows, clicked, has_feedback=np.arange(3000) % 4 > 0, placement="popular")
    assert recent(store).click_only == []

    rows, clicked = traffic(3000, 0.03, 0.5)
    is_mail = np.arange(3000) % 2 == 0
    record(rows, clicked, clicked | ~is_mail, placement=np.where(is_mail, MAIL, "banner"))
    (kind,) = recent(store).click_only
    assert kind.visitors == f'all visitors in the placement "{MAIL}"'


def test_rows_wait_for_a_placement_whose_clicks_take_hours(store, sql):
    train()
    model = ModelFolder("models").load().model
    for hours in (5, 2):
        record(*traffic(500, 0.2, 0.5), placement=MAIL, candidate="{}", batch=hours)
    sql("UPDATE adclick_predictions SET predicted_at = predicted_at - 3600 * batch")

    def settled():
        return sum(len(part.ids) for part in settled_rows(store, model, click_window=3600))

    sql("UPDATE adclick_predictions SET shown_at = clicked_at - 60 WHERE clicked")
    assert settled() == 1000
    sql("UPDATE adclick_predictions SET shown_at = clicked_at - 3 * 3600 WHERE clicked")
    assert settled() == 500


@pytest.mark.parametrize(
    "name",
    [
        "rows.csv",
        *(pytest.param(f"rows.{end}", marks=pytest.mark.slow) for end in ("xlsx", "parquet")),
    ],
)
def test_an_export_has_the_placement_slot_and_value_and_training_takes_none(cli, sql, name):
    train()
    rows, clicked = traffic(900, 0.2, 0.5)
    placements = np.resize(np.array(["Total", "=1+1", None]), 900)
    record(rows, clicked, placement=placements, slot=np.arange(900) % 2, visitor="a0b1c2")
    sql("UPDATE adclick_predictions SET revenue = 59.9 WHERE clicked")
    command = cli("export", name, "--click-window=0").out.partition("To train on them: adclick")[2]

    read_workbook = partial(pd.read_excel, engine="openpyxl")
    read = {"csv": pd.read_csv, "xlsx": read_workbook, "parquet": pd.read_parquet}
    table = read[name.partition(".")[2]](name)
    assert list(table)[2:] == ["predicted_at", "id", "propensity", "placement", "slot", "value"]
    assert table["value"].fillna(0).tolist() == (59.9 * clicked).tolist()
    assert table["slot"].tolist() == [0, 1] * 450
    assert table["placement"][:2].tolist() == ["Total", "'=1+1" if "csv" in name else "=1+1"]

    table.assign(propensity=0.1 + clicked / 2).iloc[:, :5].to_csv("former.csv", index=False)
    for arguments in (shlex.split(command), ["train", name], ["train", "former.csv"]):
        card = cli.json(*arguments)
        assert [feature["name"] for feature in card["features"]] == ["ad"]
        assert (card["rows"]["read"], card["rows"]["skipped"]) == (900, 0)


@pytest.mark.parametrize(("seconds_apart", "method"), [(1e-4, "random_split"), (60, "time_split")])
def test_an_exports_command_tests_by_time_only_where_a_workbook_can_tell(
    cli, sql, seconds_apart, method
):
    train()
    record(*traffic(200, 0.2, 0.5), slot=np.arange(200) % 2)
    sql(f"UPDATE adclick_predictions SET predicted_at = 1700000000 + {seconds_apart} * slot")
    printed = cli("export", "rows.xlsx", "--click-window=0").out
    command = printed.partition("To train on them: adclick")[2]
    assert cli.json(*shlex.split(command))["evaluation"]["method"] == method
