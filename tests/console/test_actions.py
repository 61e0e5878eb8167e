"""No surprise changes the serving model, and every action ends in a plain result, in Chromium."""

import shutil
from types import SimpleNamespace

import pytest

from tests.api.test_docs import NGINX
from tests.console.conftest import Person
from tests.support import (
    COLUMNS,
    Server,
    eventually,
    free_port,
    mixed,
    program,
    saved,
    visitors,
)

pytestmark = pytest.mark.slow


def current(console):
    return (console.models / "current").read_text().strip()


def on(person, version, action):
    person.page.get_by_role("region", name=version).get_by_role("link", name=action).click()


def train(person, file=None):
    person.open("Train")
    if file:
        person.gives(file)
    else:
        person.click("Try generated data")
    person.sees("What to learn from")
    person.click("Train")


def test_generated_data_gives_way_and_never_comes_back(person, console):
    train(person)
    person.sees("v1 learned from generated data", "Current")
    train(person, saved(mixed(), "shop.csv"))
    person.sees("Model v2", "Current")
    train(person)
    person.sees("Training saved v3, but did not promote it", "v2 is your own")
    assert current(console) == "v2"
    person.open("Score")
    person.sees("v2 (shop.csv, predicts ")
    person.open("Versions")
    words = person.sees("Generated", "It is the same model as v1")
    assert "Roll back" not in words
    assert "Promote" not in words
    assert "cannot take the place of v2" in console.get("/change?action=promote&version=v3").text


def test_model_and_score_follow_a_training_that_ended_elsewhere(with_models, person):
    page = person.page
    person.gives(saved(mixed(), "shop.csv"))
    person.sees("What to learn from")
    page.get_by_role("radiogroup", name="Visits").get_by_label("Leave out").check()
    # The form is sent, but the page that would show its result is never opened.
    page.evaluate(
        """() => {
            const form = document.querySelector("form[action^=work]");
            const body = new URLSearchParams(new FormData(form));
            return fetch(form.action, {method: "POST", body, redirect: "manual"}).then(() => 0);
        }"""
    )
    person.open("Versions")
    person.sees("Training has finished", "saved as v4, and was not made current")
    person.open("Score")
    person.sees("v4 (shop.csv, predicts ", "The service answers with v1")
    assert "version=v4" in page.locator("[data-upload]").get_attribute("data-upload")
    person.click("See what came of it")
    person.sees("Model v4")
    assert with_models.get("/news").json()["html"].strip() == ""

    page.get_by_label("Version").select_option("v2")
    person.click("Switch")
    person.sees("Model v2")
    person.open("Score")
    person.sees("v2 (table.csv, predicts Clicked) gives")
    person.open("Versions")
    person.sees('leaves out "Visits"', "Unlike v1, it comes from a file with other contents.")


def test_a_list_with_no_scored_row_keeps_its_form(with_models, person):
    people = visitors(20)[COLUMNS]
    person.open("Score")
    person.page.get_by_label("Version").select_option("v2")  # "Switch" is not pressed.
    person.gives(saved(people.assign(Salary="ask", Pay=people["Salary"]), "leads.csv"))
    person.sees("What to download")
    person.page.get_by_label("Only the likeliest").fill("5")
    person.click("Score")
    person.sees("No row could be scored", '"ask"')
    assert [file.name for file in with_models.uploads()] == ["leads.csv"]
    assert person.page.get_by_label("Only the likeliest").input_value() == "5"
    person.page.get_by_label("Salary").select_option(label="Pay")
    person.click("Score")
    person.sees("Your list is ready", "v2 (table.csv, predicts Clicked) scored 20 rows")


def test_scoring_names_a_feature_by_its_column(with_models, person):
    person.open("Score")
    person.gives(saved(visitors(20).assign(**{COLUMNS[0]: 120})))
    person.sees("What to download")
    person.click("Score")
    person.sees("In 20 rows, Time Spent on Site is outside")


def test_versions_says_that_the_current_one_is_gone(with_models):
    shutil.rmtree(with_models.models / "v1")
    assert "v1 is the current version, but it was deleted" in with_models.get("/versions").text


def test_retrain_states_its_rule_and_a_stale_page_does_nothing(console, person, cli):
    cli("declare", "--categorical=ad", "--models", console.models)
    person.open("Versions")
    person.click("Retrain on feedback")
    person.sees("becomes current even if it is not shown to be better")
    cli("train", saved(visitors()), "--models", console.models)
    cli("promote", "v2", "--models", console.models)
    person.click("Retrain v1")
    person.sees("The versions have changed", "The current version is v2")
    person.open("Versions")
    person.click("Retrain on feedback")
    person.sees("only if it is shown to be better than v2")


def test_each_change_says_its_result_behind_a_prefix(models, launch, stopping, tmp_path, page):
    console = stopping(launch(tmp_path, "--no-browser", "--root-path=/ads"))
    port = free_port()
    config = tmp_path / "nginx.conf"
    config.write_text(NGINX.format(folder=tmp_path, port=port, upstream=console.url))
    command = [program("nginx"), "-e", "stderr", "-c", config]
    proxy = stopping(Server(command, port, tmp_path / "nginx.log"), wait=False)
    eventually(lambda: proxy.get("/ads/").status_code == 403)
    person = Person(page, SimpleNamespace(link=f"{proxy.url}/ads/?token={console.token}"))

    person.open("Versions")
    on(person, "v2", "Promote")
    person.sees("Promote v2?")
    # This is the first click of two, whose answer a browser drops.
    form = {"version": "v2", "seen": page.locator("[name=seen]").input_value()}
    console.post("/change?action=promote", data=form)
    person.click("Promote v2")
    person.sees("v2 (table.csv, predicts Clicked) is now the current version")
    person.click("Roll back to v1")
    person.click("Roll back to v1")
    person.sees("Rolled back from v2", "is the current version again")

    on(person, "v2", "Try on a share")
    person.click("Try v2 on a share")
    person.sees("The trial of v2 has started, on 10%")
    person.click("End the trial")
    person.click("End the trial")
    person.click("see its result")
    person.sees("Nothing was recorded")
    assert page.url.startswith(f"{proxy.url}/ads/trial?")


def test_an_ended_trial_stays_readable_on_postgresql(
    models, launch, stopping, serve, postgresql, tmp_path, page, cli, monkeypatch
):
    url = postgresql.new_database()
    cli("promote", "v2", "--share=0.5", "--models", models)
    service = serve("--record", models=models, database_url=url, click_window=0)
    console = launch(tmp_path, "--no-browser", "--click-window=0", ADCLICK_DATABASE_URL=url)
    person = Person(page, stopping(console))

    def visit(count):
        body = {"time_on_site": 30, "salary": 50_000}
        answers = [service.answer("/predict", body) for _ in range(count)]
        feedback = [{"id": one["id"], "clicked": at % 3 == 0} for at, one in enumerate(answers)]
        feedback.append({"id": answers[0]["id"], "value": 1250})
        service.answer("/feedback", feedback)
        return [one["model_version"] for one in answers]

    in_trial = visit(60)
    person.open("Versions")
    person.click("End the trial")
    person.click("End the trial")
    person.sees("The trial of v2 is over", "stays the current version")
    visit(10)
    person.click("v2 against v1")
    person.sees("The trial of v2 against v1", "for each 100 visitors")
    for version in ("v1", "v2"):
        cells = page.get_by_role("row", name=version).inner_text().split()
        assert cells[:2] == [version, str(in_trial.count(version))]
    page.set_viewport_size({"width": 390, "height": 800})
    revenue = page.get_by_role("cell", name="1,250.00").bounding_box()
    assert revenue["x"] + revenue["width"] <= 390

    monkeypatch.setenv("ADCLICK_DATABASE_URL", url)
    cli("prune", "--older-than=0", "--models", models)
    page.reload()
    assert "too few" not in person.sees("No visitor of this trial is in the feedback database")

    cli("promote", "v2", "--share=0.5", "--models", models)
    shutil.rmtree(models / "v2")
    person.open("Versions")
    person.sees("it was deleted from the model folder")
    person.open("Watch")
    assert "runs the database" not in person.sees("v2 is on trial, but it is deleted")
    person.click("End the trial")
    person.click("End the trial")
    person.click("see its result")
    person.sees("v2 is deleted or damaged")
