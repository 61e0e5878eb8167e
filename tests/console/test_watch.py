"""Watch in Chromium, on recorded rows whose counts are known."""

import csv
import json
import re
import time
from contextlib import closing

import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect
from sqlalchemy import insert

import adclick
from adclick.loop.store.database import Database
from adclick.loop.store.schema import predictions
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from tests.console.conftest import Person

pytestmark = pytest.mark.slow

SALE = "Spring sale, with free delivery on all orders over fifty, and a gift: design "
FORMULA = "=HYPERLINK(A1)"


def record(
    model, shown, clicks, ad=None, hours_ago=0.0, placement=None, now=None, value=None, **settings
):
    """Stores impressions of /rank or, with no ad, of /predict, spread over half a minute."""
    same = {"version": "v1", "contract": model.feedback_key, "placement": placement}
    same |= {"probability": 0.1, "threshold": 0.5}
    same["features"] = json.dumps({"device": "Mobile", "ad": ad})
    if ad:
        same |= {"candidate": json.dumps({"ad": ad}), "propensity": 1 / 8, "candidates": 8}
    end = (now or time.time()) - 3600 * hours_ago
    rows = [
        {
            "id": f"{end}-{ad}-{number}",
            "predicted_at": end - 30 * number / shown,
            "clicked": number * clicks % shown < clicks,
            "revenue": value if number * clicks % shown < clicks else None,
        }
        for number in range(shown)
    ]
    with closing(Database(Settings(**settings))) as store, store.transaction(writing=True) as write:
        write.execute(insert(predictions).values(same), rows)


def test_a_period_and_a_placement_on_postgresql_behind_a_prefix(
    postgresql, launch, stopping, tmp_path, page
):
    model = adclick.declare(categorical=["device", "ad"], models=tmp_path / "models")
    url = postgresql.new_database()
    stored = {"database_url": url, "now": time.time()}
    for design in range(7):
        record(model, 400, 8, f"{SALE}{design}", 2, "top & <b>", **stored)
    record(model, 300, 90, f"{SALE}7", 2, "top & <b>", **stored)
    record(model, 1, 0, "Brand new", 2, "top & <b>", **stored)
    record(model, 50, 5, FORMULA, 72, "side", **stored)
    record(model, 3000, 30, **stored)
    console = stopping(
        launch(tmp_path, "--no-browser", "--root-path=/ads", ADCLICK_DATABASE_URL=url)
    )
    console.link = console.link.replace("/?token", "/ads/?token")
    person = Person(page, console)
    person.open("Watch")
    person.sees("6,151", "3,000 scored by /predict", "The ads in side", "Choosing earned")
    for ending, name in [("xlsx", "Download for Excel"), ("csv", "Download as CSV")]:
        with page.expect_download() as download:
            person.click(name)
        download.value.save_as(tmp_path / f"results.{ending}")
    *_, last = openpyxl.load_workbook(tmp_path / "results.xlsx").active.rows
    assert [cell.value for cell in last[3:6]] == [50, 5, 0.1]
    assert (last[1].value, last[1].data_type) == (FORMULA, "s")
    *_, last = csv.reader((tmp_path / "results.csv").read_text().splitlines())
    assert last[:2] == ["side", f"'{FORMULA}"]

    page.get_by_label("Period").select_option(label="The last 24 hours")
    page.get_by_label("Placement", exact=True).select_option(label="top & <b>")
    person.click("Show")
    words = person.sees("3,101", f"Mobile: {SALE}7 30%; 1 ad too new to compare")
    assert FORMULA not in words
    assert "/ads/loop?" in page.url
    page.set_viewport_size({"width": 390, "height": 800})
    loser = page.get_by_role("row", name=f"{SALE}0").inner_text()
    assert "Drop" in loser
    assert "% to " in loser


def test_the_first_hour_says_what_waits_and_until_when(launch, stopping, tmp_path, page):
    model = adclick.declare(categorical=["device", "ad"], models=tmp_path / "models")
    adclick.declare(categorical=["device", "ad"], models=tmp_path / "models")
    folder = ModelFolder(tmp_path / "models")
    folder.promote("v1")
    folder.start_trial("v2", 0.5)
    stored = {"data_dir": tmp_path / "adclick-data"}
    person = Person(page, stopping(launch(tmp_path, "--no-browser")))
    began = time.monotonic()

    def says_a_wait(words, phrase, minutes):
        """The first row is half a minute older than the last, and the wait runs down meanwhile."""
        gone = int(time.monotonic() - began + 30) // 60
        said = re.findall(rf"{phrase} (\d+) minutes", words)
        return any(minutes - gone <= int(number) <= minutes for number in said)

    record(model, 40, 40, "Shoes", hours_ago=0.5, **stored)
    person.open("Watch")
    words = person.sees("late clicks: 40 impressions", "report only clicks", "Not known")
    assert says_a_wait(words, "in", 30)
    record(model, 1, 0, "Shoes", **stored)
    person.click("Refresh")
    words = person.sees("their clicks may still come: 1 visitor.", "only clicks")
    assert says_a_wait(words, "1 visitor. The wait ends in", 60)
    person.click("Retrain on this feedback")
    assert says_a_wait(person.sees("41 impressions"), "The first will count in", 30)
    person.click("Retrain v1")
    person.sees("Too few rows", "and the click window has", "may still come: 41 impressions")
    person.open("Versions")
    person.click("End the trial")
    person.click("End the trial")
    person.click("see its result")
    assert says_a_wait(person.sees("do not count yet"), "The wait ends in", 60)


def test_the_example_calls_go_to_the_service_that_is_named(console, person):
    adclick.declare(categorical=["banner", "device"], models=console.models)
    person.open("Watch")
    person.page.get_by_label("The service's address").fill("https://ads.example/api/")
    person.click("Use this address")
    words = person.sees("curl https://ads.example/api/rank", '"visitor": {"device": null}')
    assert "8000" not in words


def test_a_progress_bar_shows_for_as_long_as_the_database_takes(console, person):
    model = adclick.declare(categorical=["device", "ad"], models=console.models)
    data_dir = console.models.with_name("adclick-data")
    record(model, 40, 4, "Shoes", data_dir=data_dir)
    bar = person.page.get_by_role("progressbar")
    # Opening the database waits for its writer.
    with closing(Database(Settings(data_dir=data_dir))) as store, store.transaction(writing=True):
        person.page.get_by_role("navigation").get_by_role("link", name="Watch").click()
        expect(bar).to_be_visible()
    person.sees("Shoes")
    expect(bar).to_be_hidden()


@pytest.mark.parametrize(
    ("outcome", "count", "rate"),
    [("Clicked", "Clicks", "Click rate"), ("Bought", 'Cases of "Bought"', 'Rate of "Bought"')],
)
def test_the_download_calls_the_outcome_by_its_name(console, outcome, count, rate):
    table = pd.DataFrame({"device": ["Mobile"] * 20 + ["Desktop"] * 20, outcome: [0, 1] * 20})
    table["ad"] = ["Shoes", "Shoes", "Hats", "Hats"] * 10
    model = adclick.train(table, target=outcome, models=console.models)
    record(model.card, 40, 4, "Shoes", data_dir=console.models.with_name("adclick-data"))
    (row,) = csv.DictReader(console.get("/results.csv").text.splitlines())
    assert (row[count], row[rate]) == ("4", "0.1")


def test_where_clicks_have_values_the_most_clicked_ad_is_not_called_the_winner(console, person):
    model = adclick.declare(categorical=["device", "ad"], models=console.models)
    data_dir = console.models.with_name("adclick-data")
    record(model, 300, 90, "Clickbait", placement="row", value=1, data_dir=data_dir)
    record(model, 300, 15, "Coat", placement="row", value=120, data_dir=data_dir)
    record(model, 10, 1, "Hat", placement="side", data_dir=data_dir)
    person.open("Watch")
    person.click("See which ad is clicked most, by whom")
    assert "wins" not in person.sees("Mobile: Clickbait 30%", "may earn the least")


def test_an_ad_is_named_by_its_column(console):
    table = pd.DataFrame({"device": ["Mobile", "Desktop"] * 20, "Clicked": [0, 0, 1, 1] * 10})
    table["AD"] = ["A"] * 20 + ["B"] * 20
    model = adclick.train(table, models=console.models)
    record(model.card, 40, 4, "A", data_dir=console.models.with_name("adclick-data"))
    (row,) = csv.DictReader(console.get("/results.csv").text.splitlines())
    assert row["Ad"] == "AD A"
    assert ">AD A<" in console.get("/loop").text


def test_feedback_under_other_features_is_not_denied(with_models):
    folder = ModelFolder(with_models.models)
    record(folder.load().model, 40, 4, data_dir=with_models.models.with_name("adclick-data"))
    folder.promote("v3")
    words = with_models.get("/loop").text
    assert "No feedback has arrived for v3" in words
    assert "Any feedback for v1, v2 is kept apart" in words


def test_a_visitors_feature_is_not_said_to_describe_the_ads(with_models, cli):
    words = with_models.get("/loop").text
    assert "describe your ads, here" not in words
    (advice,) = re.findall(r"<pre>adclick (declare .*)</pre>", words)
    cli(*advice.split())
    assert "describe your ads, here ad." in with_models.get("/loop").text
