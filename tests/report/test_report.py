import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from statsmodels.stats.proportion import proportion_confint

import adclick
from tests.support import crossed, mixed, saved, shaped, visitors


def open_report(cli, page):
    page.goto(Path(cli("report").out.strip()).as_uri())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    return page.inner_text("body")


def test_the_report_has_its_parts_and_its_slider_counts_right(cli, page):
    cli.train(visitors(), "--click-value=2", "--impression-cost=0.5", "--solver=sgd")
    text = open_report(cli, page)
    assert text.index("The model is better") < text.index("Who clicks")
    assert page.locator("h2").all_inner_texts()[:4] == [
        *("Who clicks", "What matters", "Where to cut", "The data")
    ]
    titles = " ".join(page.locator("h3").all_inner_texts()).lower()
    for chart in ("training", "test", "odds ratios", "loss", "roc", "calibration", "gains"):
        assert chart in titles
    assert page.inner_text("#threshold") == "0.25"

    page.locator("#slider").fill("70")
    with np.load("models/v1/holdout.npz") as holdout:
        counts = confusion_matrix(holdout["labels"], holdout["scores"] >= 0.7).ravel().tolist()
    assert page.inner_text("#threshold") == "0.7"
    assert [int(page.inner_text(f"#{cell}")) for cell in ("tn", "fp", "fn", "tp")] == counts
    profit = (2 * counts[3] - 0.5 * (counts[1] + counts[3])) / 80 * 1000
    assert float(page.inner_text("#profit")) == pytest.approx(profit, abs=0.01)


def test_names_and_levels_stay_text(cli, page):
    tag = "</script><img src=x onerror=undefined()>"
    table = (
        mixed()
        .rename(columns={"Age": "$a$", "Device": "[red]"})
        .replace({"phone": tag, "3": "[b]\x1b[2J"})
    )
    printed = cli("train", saved(table), "--feature=$a$", "--categorical=[red]").out
    for text in (printed, open_report(cli, page)):
        assert [words for words in (tag, "$a$", "[red]", r"[b]\x1b[2J") if words not in text] == []


@pytest.mark.slow
@pytest.mark.draws_charts
def test_a_long_table_gives_a_small_report_that_says_it_samples(cli):
    cli.train(visitors(300_000, intercept=-23))
    cli("report", "v1", "--output", "copy.html")
    report = Path("copy.html").read_text()
    assert len(report) < 3e6
    assert "random sample" in report
    assert "Effects are estimated on a sample" in report


def test_the_slider_finds_the_best_cut_takes_a_budget_and_survives_back(cli, page):
    cli.train(visitors(2000))
    open_report(cli, page)
    with np.load("models/v1/holdout.npz") as holdout:
        scores, clicked = holdout["scores"], holdout["labels"]
    page.fill("#value", "2")
    page.fill("#cost", "0.5")
    page.get_by_role("button", name="earns most").click()
    most = max(((2 * clicked - 0.5) @ (scores >= cut / 100)) / 0.4 for cut in range(101))
    assert float(page.inner_text("#profit")) == pytest.approx(most, abs=0.01)

    page.fill("#budget", "12")
    cut = float(page.inner_text("#option").removeprefix("--threshold "))
    assert 0.11 < np.mean(scores >= cut) <= 0.12
    assert "% of visitors" in page.get_by_role("slider", name="Threshold").get_attribute(
        "aria-valuetext"
    )
    page.fill("#cost", "-1")
    assert (page.inner_text("#profit"), "negative" in page.inner_text("#advice")) == ("n/a", True)
    page.fill("#cost", "1")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#cost") == "") == (page.inner_text("#profit") == "n/a")


def test_unbalanced_outcomes_lead_with_targeting_and_segments_are_the_tables_own(cli, page):
    table = crossed(6000, seed=0)
    printed, text = cli("train", saved(table)).out, open_report(cli, page)
    for shown in (printed, text):
        assert (
            shown.index("The likeliest fifth") < shown.index("better") < shown.index("Who clicks")
        )
        assert "it was right" not in shown
    assert "device together with ad" in text or "ad together with device" in text
    segments = {one.name: one for one in adclick.load().card.segments}
    for (device, ad), clicked in table.groupby(["device", "ad"])["Clicked"]:
        found = segments[f"device is {device} and ad is {ad}"]
        assert (found.rows, found.click_rate) == (len(clicked), pytest.approx(clicked.mean()))
        wilson = proportion_confint(clicked.sum(), len(clicked), method="wilson")
        assert found.interval == pytest.approx(wilson)


def test_noise_and_small_groups_make_no_segment(cli):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"ad_id": generator.integers(0, 300, 6000)})
    table["Clicked"] = generator.random(6000) < 0.1
    table.loc[:8] = 999, True
    assert cli.train(table)["segments"] == []


def test_the_page_names_the_outcome_and_figures_point_as_their_sentences(cli, page):
    table = visitors().assign(Clicked=lambda rows: rows["Clicked"].map({1: "Pass", 0: "Fail"}))
    cli.train(table, "--positive=fail")
    text = open_report(cli, page)
    assert 'whether "Clicked" is "Fail"' in text
    for row in page.locator(".effects tr").all_inner_texts()[1:]:
        said, beside = re.search(r'less .* odds of "Fail" by ([\d.]+)\.\s+([\d.]+)', row).groups()
        assert float(beside) == pytest.approx(float(said), rel=0.03)


_CUT_OFF = """[...document.querySelectorAll("body *, text")].filter((element) => {
    const box = element.getBoundingClientRect();
    return box.left < 0 || box.right > document.documentElement.getBoundingClientRect().right;
}).map((element) => element.textContent)"""


@pytest.mark.parametrize(
    ("name", "levels", "scale", "offset"),
    [
        (
            "Average time on site in the 30 days before the impression",
            "Summer Sale 2026 - ",
            1e6,
            0,
        ),
        ("ウェブサイトでの平均滞在時間", "神奈川県横浜市みなとみらい地区", 0.05, 2022),
        ("x" * 90, "https://example.org/" + "y" * 90, 1, 1_767_225_600),
    ],
)
def test_on_a_phone_no_label_is_cut_or_repeated(cli, page, name, levels, scale, offset):
    table = shaped(3000).assign(Age=lambda rows: rows["Age"] * scale + offset)
    table["Device"] = levels + table["Device"]
    table = table.rename(columns={"Age": f"{name} 1", "Visits": f"{name} 2"})
    cli.train(table, f"--feature={name} 1", f"--feature={name} 2", "--categorical=Device")
    page.set_viewport_size({"width": 390, "height": 800})
    text = open_report(cli, page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(_CUT_OFF) == []
    assert f"{levels}phone" in text
    assert "…" not in "".join(page.locator("figure, table").all_inner_texts())
    assert "otherwise average visitor" in text
    for chart in page.locator(".bars").all():
        labels = chart.locator(".label").all_inner_texts()
        assert len(set(labels)) == len(labels)
    for image in re.findall(r'base64,([^"]+)', page.content()):
        svg = base64.b64decode(image).decode()
        for axis in ElementTree.fromstring(svg).iterfind(".//*[@id='axes_1']/*"):
            ticks = "".join(axis.itertext()).split()
            assert len(set(ticks)) == len(ticks)
        page.set_content(f'<html style="width: 422px"><body style="margin: 0">{svg}')
        assert page.evaluate(_CUT_OFF.replace("body *, ", "")) == []


def test_report_names_its_version_and_a_newer_one(cli, models):
    printed = cli("report")
    assert printed.out == f"{models / 'v1' / 'report.html'}\n"
    assert "report of v1, the current model" in printed.err
    assert "v3 is newer" in printed.err


@pytest.mark.slow
def test_the_summary_of_a_wide_model_fits_a_screen(cli, real):
    lines = cli("train", real / "avazu.csv", "--target=click").out.splitlines()
    assert sum(len(line) // 120 + 1 for line in lines) <= 45
