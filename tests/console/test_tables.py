"""From a file to a model and a scored list, in Chromium."""

import json
import os
import re
import signal
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from tests.support import COLUMNS, eventually, mixed, pipeline_probabilities, saved, visitors


def card(console, version="v1"):
    return json.loads((console.models / version / "model.json").read_text())


def kind_of(page, column):
    return page.get_by_role("radiogroup", name=column, exact=True)


def test_with_nothing_yet_each_page_says_what_to_do(person, console):
    person.sees("Drop a file here", "1,000 MB")
    for name in ("Model", "Score", "Versions"):
        person.open(name)
        person.sees("There is no model yet", "Train a model")
    person.open("Watch")
    person.sees("No recent feedback", "adclick declare")
    assert not console.models.with_name("adclick-data").exists()

    person.open("Train")
    person.page.get_by_role("button", name="Try generated data").press("Enter")
    person.sees("generated-visitors.csv", "What to learn from")
    person.page.get_by_role("button", name="Train").press("Enter")
    person.sees("Model v1", "Current")


def test_the_case_study_needs_no_typing_and_gives_its_known_results(person, console, real):
    page = person.page
    person.gives(real / "Facebook_Ads_2.csv")
    person.sees("Martina Avila", "What to learn from")
    assert kind_of(page, "Salary").get_by_label("Number").is_checked()
    assert kind_of(page, "emails").get_by_label("Leave out").is_checked()
    assert "Left out by default: " in kind_of(page, "emails").inner_text()
    person.click("Train")
    person.sees("right 86% of the time")
    assert list(card(console)["evaluation"]["confusion_matrix"].values()) == [43, 5, 9, 43]
    assert console.uploads() == []

    page.get_by_label("Time Spent on Site").fill("35")
    page.get_by_label("Salary").fill("60000")
    person.click("Predict")
    person.sees("80.5% chance of a click", "What each feature adds")
    page.get_by_label("Salary").fill("-1")
    person.click("Predict")
    person.sees('"Salary" takes a number of 0 or more')

    person.click("Read the report")
    page.frame_locator("iframe").locator("#tp").get_by_text("43").wait_for()  # from its script
    person.sees("The report of v1")


def test_an_export_is_recognised_and_its_columns_can_be_changed(person, console, real):
    page = person.page
    person.gives(real / "facebook_campaigns.csv")
    person.sees("facebook_campaigns.csv", "Spent, by its name")
    assert page.get_by_label("Outcome").input_value() == "Clicks"
    assert page.get_by_label("Impressions", exact=True).input_value() == "Impressions"
    kind_of(page, "gender").get_by_label("Leave out").check()
    person.chooses("Outcome", "Approved_Conversion")
    kind_of(page, "Clicks").wait_for()
    assert kind_of(page, "gender").get_by_label("Leave out").is_checked()
    for group in page.get_by_role("radiogroup").all():
        group.get_by_label("Leave out").check()
    person.click("Train")
    person.sees("Mark at least one column")
    kind_of(page, "age").get_by_label("Category").check()
    person.click("Train")
    person.sees("Where the money goes", "30.88", "99.76")
    assert [feature["column"] for feature in card(console)["features"]] == ["age"]


def test_a_refusal_has_the_commands_lines_and_a_control_for_its_remedy(person, console, real, cli):
    file = real / "facebook_ads_lost_decimals.csv"
    *lines, remedy = cli.refusal("train", file).removeprefix("Error: ").splitlines()
    person.gives(file)
    person.sees("What to learn from")
    person.click("Train")
    words = person.sees("2 bad rows", *lines)
    assert "--skip-bad-rows" in remedy
    assert not re.search("--|skip_bad", words)
    person.page.get_by_role("alert").get_by_label("Skip bad rows").check()
    person.page.get_by_role("alert").get_by_role("button").click()
    person.sees("Skipped 2 bad rows")
    assert list(card(console)["evaluation"]["confusion_matrix"].values()) == [10, 2, 1, 7]


def test_the_sheet_and_the_encoding_are_offered_where_they_are_in_doubt(person):
    with pd.ExcelWriter("two.xlsx") as book:
        visitors().to_excel(book, sheet_name="May", index=False)
        mixed().to_excel(book, sheet_name="June", index=False)
    person.gives("two.xlsx")
    person.sees("Choose one with “Sheet”")
    person.chooses("Sheet", "June")
    person.sees("Visits", "What to learn from")
    person.click("Use another file")

    person.gives(saved(mixed().assign(Town=["Łódź", "Gdańsk"] * 300), encoding="cp1250"))
    person.sees("More options")
    person.page.get_by_text("More options").click()
    person.chooses("Encoding", "Unicode (UTF-8)")
    person.sees("is not utf-8 text")
    assert person.page.get_by_role("alert").get_by_label("Encoding").is_visible()
    person.chooses("Encoding", "Central European (cp1250)")
    person.sees("Łódź")


def test_a_list_is_matched_scored_and_downloaded(with_models, person):
    people = visitors(50, seed=3)[COLUMNS]
    rows = {"time_on_site": people[COLUMNS[0]], "salary": people["Salary"]}
    expected = sorted(pipeline_probabilities(with_models.models / "v1", rows), reverse=True)
    file = saved(people.rename(columns={"Salary": "Pay\n50%25"}).assign(Note="=1+1"), "leads.csv")
    read_excel = partial(pd.read_excel, engine="openpyxl")
    for words, top, read in [("Excel (.xlsx)", "7", read_excel), ("CSV", "", pd.read_csv)]:
        person.open("Score")
        person.sees("The list needs these columns")
        person.gives(file)
        person.sees("What to download")
        person.click("Score")
        person.sees('choose the column that holds "Salary"', "“Match the columns”")
        person.page.get_by_label("Salary").select_option(index=2)
        person.page.get_by_label("Only the likeliest").fill(top)
        person.page.get_by_label("Format").select_option(label=words)
        person.click("Score")
        person.sees("Your list is ready", "scored 50 rows")
        with person.page.expect_download() as started:
            person.click("Download")
        started.value.save_as(name := started.value.suggested_filename)
        scored = read(name)
        found = list(scored["probability"]) if top else sorted(scored["probability"], reverse=True)
        assert found == pytest.approx(expected[: int(top or 50)], abs=1e-6)
        assert scored["Note"].str.endswith("=1+1").all()
        [kept] = with_models.uploads()
        assert (kept.stem, kept.stat().st_mode & 0o777) == ("scored", 0o600)
        person.click("Delete it, and score another")
        person.sees("The list needs these columns")
        assert with_models.uploads() == []


def test_hostile_names_and_cells_stay_text(person, console):
    markup = "\"'><img src=x onerror=alert(1)>{{7*7}}"
    table = mixed().replace({"phone": "<b id=cell>x</b>"}).rename(columns={"Device": markup})
    content = table.to_csv(index=False).encode()
    person.gives({"name": "../&<i>.csv", "mimeType": "text/csv", "buffer": content})
    person.sees(markup, "&_i_.csv")
    assert [file.parent.name for file in console.uploads()] == ["upload"]
    kind_of(person.page, "Visits").get_by_label("Leave out").check()
    assert person.page.locator("main img, main b").count() == 0
    person.click("Train")
    person.sees("Try a visitor", markup)
    person.page.get_by_label(markup).select_option(label="<b id=cell>x</b>")
    person.click("Predict")
    assert "outside what training saw" not in person.sees("chance of a click")
    for name in ("Model", "Score", "Versions", "Watch"):
        person.open(name)
        person.page.wait_for_load_state()
        assert person.page.locator("main img, main b").count() == 0


def children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux's /proc")
def test_a_run_outlasts_a_reload_and_can_be_cancelled_or_killed(person, console):
    def jobs():
        person.page.wait_for_timeout(1)  # The page's requests go out only while Playwright runs.
        return [job for helper in children(console.process.pid) for job in children(helper)]

    def start_and_hold():
        person.page.get_by_role("button", name="Train").click(no_wait_after=True)
        [job] = eventually(jobs)
        os.kill(job, signal.SIGSTOP)
        person.sees("You can leave this page")
        return job

    person.gives(saved(mixed(5_000)))
    person.sees("What to learn from")
    start_and_hold()
    person.page.reload()
    person.open("Train")
    person.sees("Training: table.csv")
    person.click("Go on with it")
    person.click("Cancel")
    person.sees("Cancelled")
    assert jobs() == []

    os.kill(start_and_hold(), signal.SIGKILL)
    person.sees("The work stopped before its end")
    assert not console.models.exists()
    person.click("Train")
    person.sees("Model v1")


def test_a_column_stays_left_out_after_a_question_on_the_outcome(person):
    person.gives(saved(mixed().assign(Plan=["Plus", "Free", "Free"] * 200)))
    kind_of(person.page, "Device").get_by_label("Leave out").check()
    person.chooses("Outcome", "Plan")
    person.sees("Say which means a click")
    person.chooses("Counts as yes", "Plus")
    assert kind_of(person.page, "Device").get_by_label("Leave out").is_checked()
