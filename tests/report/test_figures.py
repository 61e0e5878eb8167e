"""What the report counts and promises is true of the whole table, and of the saved model."""

import io
import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from scipy.special import expit

import adclick
from adclick.evaluation.scores import Scores
from adclick.report.chart import Points
from adclick.report.page import render_report
from adclick.report.visitor import _contribution_bars
from adclick.training.fitting.design import Shape
from tests.report.test_report import open_report
from tests.support import saved, visitors


def chart(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title))


def test_charts_by_outcome_count_every_impression(cli, page, monkeypatch):
    generator, drawn = np.random.default_rng(0), []
    table = pd.DataFrame({"Ad": generator.choice([*"ABC", None], 900), "Age": np.arange(900) % 20})
    table["Shown"] = generator.integers(1, 2000, 900)
    table["Clicked"] = generator.binomial(table["Shown"], 0.05)
    table["Others"] = table["Shown"] - table["Clicked"]
    monkeypatch.setattr(Axes, "stairs", lambda axes, heights, edges, **style: drawn.append(heights))
    options = "--feature=Age", "--categorical=Ad", "--impressions=Shown", "--test-size=0"
    cli.train(table, *options, "--plain")
    open_report(cli, page)

    def shares(column):
        counts = table[["Others", "Clicked"]]
        return counts.groupby(table[column]).sum() / counts.sum()

    bars = chart(page, "Ad, by outcome")
    found = [float(text[:-1]) / 100 for text in bars.locator(".value").all_inner_texts()]
    expected = shares("Ad").loc[bars.locator(".label").all_inner_texts()]
    assert found == pytest.approx(expected.to_numpy().ravel(), abs=5e-4)
    assert np.array(drawn[::2]) == pytest.approx(shares("Age").to_numpy().T)


def rare_clicks(count=4000):
    """Twelve kinds of visitor, so that scores tie."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"Slot": generator.integers(0, 3, count), "Age": np.arange(count) % 4})
    return table.assign(Clicked=generator.random(count) < expit(table["Slot"] / 5 - 4.5))


@pytest.mark.parametrize("table", [rare_clicks(), visitors(300)], ids=["ties", "no ties"])
def test_with_no_test_rows_a_cut_selects_the_share_shown(cli, page, table):
    file = saved(table)
    cli.train(file, "--target=Clicked", "--test-size=0", "--plain")
    open_report(cli, page)
    for field, value in [("budget", 3), ("budget", 10), ("budget", 40), ("slider", 5)]:
        page.fill(f"#{field}", str(value))
        printed = cli("predict", file, *page.inner_text("#option").split()).out
        selected = 100 * pd.read_csv(io.StringIO(printed))["prediction"].mean()
        assert float(page.inner_text("#targeted")[:-1]) == pytest.approx(selected, abs=0.051)
        if field == "budget":
            assert selected <= value + 1e-9
            is_short = selected < value - 0.5
            assert ("No threshold targets" in page.inner_text("#shortfall")) == is_short


def test_a_model_that_is_refitted_after_its_test_is_cut_on_its_own_scores():
    table = visitors(1000)
    model = adclick.train(table)
    rows = table.set_axis(["time_on_site", "salary", "Clicked"], axis=1)
    clicked, own = table["Clicked"].to_numpy(bool), model.predict(rows)["probability"].to_numpy()
    train, test = (Points(rows[:n], clicked[:n], np.ones(n)) for n in (1000, 200))
    training = model.card.training.model_copy(update={"refitted": True})
    card = model.card.model_copy(update={"training": training})
    report = render_report(card, Scores(own[:200] / 2, clicked[:200]), train, test)
    cuts = json.loads(re.search(r'id="cuts".*?>(.*?)</script>', report)[1])
    for cut in cuts["budgets"] + cuts["stops"]:
        share = np.mean(own >= cut["threshold"])
        assert [cut["share"], (cut["tp"] + cut["fp"]) / 200] == pytest.approx([share] * 2, abs=1e-4)


def test_the_page_says_where_no_cut_pays(cli, page):
    cli.train(rare_clicks(), "--target=Clicked", "--plain")
    open_report(cli, page)
    page.fill("#value", "1")
    for cost, pays in [("0.5", False), ("2", False), ("0.001", True)]:
        page.fill("#cost", cost)
        assert ("No cut pays" in page.inner_text("#advice")) != pays
        assert page.locator("#best").is_visible() == pays


def test_a_grid_says_which_levels_it_leaves_out_and_effects_name_the_columns(cli, page):
    generator = np.random.default_rng(0)
    ad, region = (generator.integers(0, count, 8000) for count in (12, 7))
    clicked = generator.random(8000) < np.where((ad + region) % 2, 0.4, 0.05)
    table = pd.DataFrame({"Ad name": ad, "Sales region": region, "Clicked": clicked})
    table["Clicked"] |= (ad == 3) & (generator.random(8000) < 0.3)
    cli.train(table, "--categorical=Ad name", "--categorical=Sales region")
    text = open_report(cli, page)
    caption = chart(page, "together with").locator("figcaption").inner_text()
    assert "10 commonest of the 12 levels of Ad name" in caption
    assert "4 commonest of the 7 levels of Sales region" in caption
    assert "Ad name is " in chart(page, "Odds ratios").inner_text()
    assert "ad_name" not in text


@pytest.mark.slow
def test_the_strongest_pairs_come_first_and_fine_ranges_reach_the_highest(cli, page, monkeypatch):
    # The search is skipped, and takes all six pairs, with the one that matters last.
    shape = Shape(pairs=tuple(combinations("abcd", 2)), ranges=10)
    monkeypatch.setattr("adclick.training.fitting.learn.best_shape", lambda *_: shape)
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.integers(0, 100, (3000, 4)), columns=list("abcd"))
    # A step in "a" alone is no work of its pairs, though they take it up.
    log_odds = 4 * (table["a"] > 80) + np.where((table["c"] > 50) == (table["d"] > 50), 0, -2)
    table["Clicked"] = generator.random(3000) < expit(log_odds)
    card = cli.train(table, *(f"--feature={name}" for name in "abcd"))
    assert '6 pairs, of which the strongest are "c" with "d",' in card["notes"][0]

    page.set_viewport_size({"width": 390, "height": 800})
    assert "has 6 pairs of features that act together" in open_report(cli, page)
    grids = page.locator("figure:has(.shaded)")
    assert grids.count() == 4
    assert grids.first.locator("h3").inner_text() == "d together with c"
    assert "5 of the 10 ranges of c" in grids.first.inner_text()
    columns = grids.first.locator("th[scope=col]").all_inner_texts()
    assert re.fullmatch(r"up to \d+", columns[1])
    assert re.fullmatch(r"over \d+", columns[-1])
    assert page.evaluate("document.documentElement.scrollWidth") == 390


_BROKEN_WORDS = r"""() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        if (!texts.currentNode.parentElement.closest("h1, table, .bars")) continue;
        for (const word of texts.currentNode.data.matchAll(/\d\S*|[A-Za-z]+/g)) {
            const range = document.createRange();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map((box) => box.top));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def test_on_a_phone_no_number_breaks_in_the_middle(cli, page):
    generator = np.random.default_rng(0)
    salary, savings = generator.uniform(20_000, 150_000, (2, 3000)).round()
    chances = np.where((salary > 72_000) == (savings > 72_000), 0.6, 0.1)
    table = pd.DataFrame({"Estimated yearly salary": salary, "Savings": savings})
    cli.train(table.assign(Clicked=generator.random(3000) < chances), "--target=Clicked")
    page.set_viewport_size({"width": 390, "height": 800})
    assert "together with" in open_report(cli, page)
    assert page.evaluate(_BROKEN_WORDS) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_on_a_phone_an_exports_names_break_only_between_words(cli, page, real):
    options = "--target=Approved_Conversion", "--impressions=Impressions", "--plain"
    cli.train(real / "facebook_campaigns.csv", *options)
    page.set_viewport_size({"width": 390, "height": 800})
    assert "xyz_campaign_id is 916" in open_report(cli, page)
    assert page.evaluate(_BROKEN_WORDS) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_part_that_rounds_to_nothing_has_no_minus_sign():
    (row,) = _contribution_bars({"Salary": -0.001}).rows
    assert [bar.text for bar in row.bars] == ["+0.00"]
