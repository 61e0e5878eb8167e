import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from tests.support import mixed, saved, visitors


def open_report(cli, page):
    page.goto(Path(cli("report").out.strip()).as_uri())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    return page.inner_text("body")


def test_the_report_has_its_parts_and_its_slider_counts_right(cli, page):
    cli.train(visitors(), "--click-value=2", "--impression-cost=0.5", "--solver=sgd")
    text = open_report(cli, page)
    assert text.index("The model is better") < text.index("The data") < text.index("The decision")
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
    images = re.findall(r'base64,([^"]+)', page.content())
    labels = [" ".join(ElementTree.fromstring(base64.b64decode(i)).itertext()) for i in images]
    assert any("$a$" in label for label in labels)


def test_a_long_table_gives_a_small_report_that_says_it_samples(cli):
    cli.train(visitors(300_000, intercept=-23))
    cli("report", "v1", "--output", "copy.html")
    report = Path("copy.html").read_text()
    assert len(report) < 3e6
    assert "random sample" in report
    assert "Effects are estimated on a sample" in report
