"""The page Model, its threshold and its report, in Chromium."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import confusion_matrix

from adclick.registry.folder import ModelFolder
from tests.support import mixed, saved

pytestmark = pytest.mark.slow

AN_OPTION = re.compile(r"--[a-z]")


def counts_at(console, threshold):
    with np.load(console.models / "v1" / "holdout.npz") as holdout:
        return confusion_matrix(holdout["labels"], holdout["scores"] >= threshold).ravel().tolist()


def matrix_on(page):
    return [int(cell) for cell in page.locator(".matrix td").all_inner_texts()]


def card(console, version):
    return json.loads((console.models / version / "model.json").read_text())


def open_forms(person, version):
    person.page.goto(re.sub(r"\?token=.*", f"model?version={version}", person.console.link.strip()))
    person.page.get_by_text("Change the threshold or the costs").click()


def try_threshold(person, version, threshold):
    open_forms(person, version)
    person.page.get_by_label("Threshold", exact=True).fill(threshold)
    person.click("Try this threshold")


def test_a_threshold_is_shown_first_and_then_serves_as_a_new_version(with_models, person):
    folder = ModelFolder(with_models.models)
    before = card(with_models, "v1")
    open_forms(person, "v1")
    person.sees("Who is shown the ad", "Confusion matrix")
    assert matrix_on(person.page) == counts_at(with_models, 0.5)

    try_threshold(person, "v1", "30")
    person.sees("takes a number from 0 to 1")
    try_threshold(person, "v1", "0.2")
    person.sees("Nothing has changed yet", "saved as v4", "v1 serves now")
    assert matrix_on(person.page) == counts_at(with_models, 0.2) != counts_at(with_models, 0.5)
    assert folder.versions() == ["v1", "v2", "v3"]

    person.click("Save and serve v4")
    person.sees("v4 serves now", "The threshold is 0.2")
    assert matrix_on(person.page) == counts_at(with_models, 0.2)
    assert folder.load().model.threshold == 0.2
    assert card(with_models, "v4")["parameters"] == before["parameters"]
    assert card(with_models, "v1") == before

    form = {"new_version": "v4", "threshold": "0.2", "serve": "yes"}
    assert with_models.post("/threshold?version=v1", data=form).status_code == 303
    from_an_old_tab = with_models.post("/threshold?version=v1", data=form | {"threshold": "0.9"})
    assert "nothing was saved" in from_an_old_tab.text
    assert folder.versions() == ["v1", "v2", "v3", "v4"]

    person.click("Read the report")
    report = person.page.frame_locator("iframe")
    expect(report.locator("#new-threshold")).to_contain_text("The threshold is 0.2")
    person.sees("The report of v4")
    assert folder.rollback() == "v1"


def test_costs_for_a_version_that_does_not_serve_leave_what_serves(with_models, person):
    open_forms(person, "v2")
    person.page.get_by_label("Value of one result").fill("2")
    person.page.get_by_label("Cost of one impression").fill("5")
    person.click("Try these costs")
    person.sees("“Cost of one impression” must be at least 0 and below")
    person.page.get_by_label("Cost of one impression").fill("0.5")
    person.click("Try these costs")
    assert "Save and serve" not in person.sees("v1 goes on serving", "Profit per 1,000")
    person.click("Only save v4")
    person.sees("v1 still serves", "The threshold is 0.25")
    assert ModelFolder(with_models.models).current() == "v1"
    assert card(with_models, "v4")["costs"] == {"click_value": 2, "impression_cost": 0.5}


def test_a_new_threshold_does_not_end_a_trial(with_models, person):
    folder = ModelFolder(with_models.models)
    try_threshold(person, "v1", "0.2")
    person.sees("v1 serves now")
    trial = folder.start_trial("v2", 0.1)
    person.click("Save and serve v4")
    person.sees("nothing was saved")
    try_threshold(person, "v1", "0.2")
    person.sees("with v2 on trial")
    person.click("Only save v4")
    person.sees("v1 still serves")
    assert folder.trial() == trial


def test_the_report_in_the_console_names_no_option_and_hands_over_its_cut(with_models, person):
    assert not AN_OPTION.search(person.sees("Drop a file here"))
    person.open("Model")
    assert not AN_OPTION.search(person.sees("Try a visitor"))
    person.click("Read the report")
    report = person.page.frame_locator("iframe")
    for field, value in [("#value", "2"), ("#cost", "0.5"), ("#slider", "70")]:
        report.locator(field).fill(value)
    expect(report.locator("#advice")).to_contain_text("enter these costs on “Model”")
    assert not AN_OPTION.search(report.locator("body").inner_text())
    link = person.page.get_by_role("link", name="Use the report's threshold")
    expect(link).to_have_attribute("href", re.compile(r"threshold=0\.7$"))
    link.click()
    person.sees("The threshold is 0.7")


def test_a_column_of_rare_values_can_be_tried_and_columns_go_by_their_names(with_models, person):
    person.gives(saved(mixed().assign(Town=[f"town {row // 2}" for row in range(600)])))
    town = person.page.get_by_role("radiogroup", name="Town")
    town.get_by_label("Category").check()
    person.click("Train")
    words = person.sees("all are too rare", "Time Spent on Site")
    assert "time_on_site" not in words
    person.click("Predict")
    assert "outside what training saw" not in person.sees("chance of a click")


def test_an_exports_report_shows_whole_costs_on_a_phone(person):
    days = np.arange(120)
    export = pd.DataFrame({"Placement": np.where(days % 2, "Stories", "Marketplace")})
    export["Impressions"] = 50_000 + days
    export["Clicks"] = np.where(days % 2, 1000, 500)
    export["Amount spent (EUR)"] = 160.0
    export["Purchases"] = days % 5
    person.gives(saved(export))
    person.sees("What to learn from")
    person.click("Train")
    assert "Confusion matrix" not in person.sees("Where the money goes")
    person.click("Read the report")
    person.sees("The report of v1")
    person.page.set_viewport_size({"width": 390, "height": 800})
    report = person.page.frame_locator("iframe")
    words = report.locator("body").inner_text()
    assert "choose the file again" in words
    assert not AN_OPTION.search(words)
    cells = report.locator(".costs td")
    assert {"0.16", "0.32"} <= set(cells.all_inner_texts())
    is_cut = """cell => cell.scrollWidth > cell.clientWidth
        || cell.getBoundingClientRect().right > innerWidth"""
    assert not any(cell.evaluate(is_cut) for cell in cells.all())
