"""Changing versions, and watching the loop, in Chromium."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.support import eventually, free_port


def test_each_change_states_its_consequence_first(with_models, person):
    page, models = person.page, with_models.models

    def on(version, action):
        page.get_by_role("region", name=version).get_by_role("link", name=action).click()

    def current():
        return (models / "current").read_text().strip()

    person.open("Versions")
    on("v2", "Try on a share")
    person.sees("Try v2 on a share?", "and v1 the rest")
    page.get_by_label("Share of the requests").fill("25")
    person.click("Try v2 on a share")
    person.sees("v2 gets 25% of the requests")
    assert '"share":0.25' in (models / "trial").read_text()
    person.click("End the trial")
    person.sees("End the trial?", "every request with v1")
    person.click("End the trial")

    on("v3", "Promote")
    person.sees("Promote v3?", "Programs that call the service may break")
    assert (current(), (models / "trial").exists()) == ("v1", False)
    person.click("Promote v3")
    on("v2", "Promote")
    person.click("Promote v2")
    person.click("Roll back to v3")
    person.sees("Roll back to v3?")
    form = {"seen": page.locator("[name=seen]").input_value()}
    person.click("Roll back to v3")
    person.sees("Roll back to v1")
    second_click = form | {"version": "v3"}
    assert with_models.post("/change?action=rollback", data=second_click).status_code == 303
    assert with_models.post("/change?action=promote", data=second_click).status_code == 400
    assert current() == "v3"

    (models / "v2/model.json").write_text("{")
    page.reload()
    assert "`" not in person.sees("v2 is damaged")
    person.click("Retrain on feedback")
    person.click("Retrain v3")
    assert not re.search("`|--|ADCLICK", person.sees("Nothing is recorded"))


def play(service, count, generator):
    """Generated visitors, of whom mobile clicks ad A and desktop ad B."""
    log = []
    for device in generator.choice(["Mobile", "Desktop"], count):
        body = {"visitor": {"device": device, "age": int(generator.integers(18, 80))}}
        answer = service.answer("/rank", body | {"candidates": [{"ad": "A"}, {"ad": "B"}]})
        ad = "AB"[answer["chosen"]]
        clicked = generator.random() < (0.5 if (device == "Mobile") == (ad == "A") else 0.05)
        log.append((answer["id"], device, ad, bool(clicked)))
    service.answer("/feedback", [{"id": id, "clicked": clicked} for id, *_, clicked in log])
    return log


def test_the_loop_from_a_blank_version_to_a_trial(console, person, cli, serve):
    page, data = person.page, console.models.with_name("adclick-data")
    features = "--categorical=device", "--categorical=ad", "--feature=age"
    cli("declare", *features, "--models", console.models)
    for name in ("Model", "Score"):
        person.open(name)
        person.sees("v1 is blank")
    person.open("Versions")
    person.sees("None: it is blank")
    person.open("Watch")
    person.sees("Ask which ad to show")

    service = serve("--record", models=console.models, data_dir=data, click_window=0)
    body = page.locator("pre", has_text="/rank").inner_text().split("'")[-2]
    answer = service.post("/rank", content=body, headers={"content-type": "application/json"})
    assert answer.is_success
    assert '"device": null' in body
    person.click("Check again")
    person.sees("was not told that an ad was shown")
    with closing(sqlite3.connect(data / "feedback.sqlite")) as database, database:
        database.execute("DELETE FROM adclick_predictions")

    generator = np.random.default_rng(0)
    log = play(service, 500, generator)
    person.click("Check again")
    person.sees("Which ad wins for whom", "Click rate over time", "Share of the traffic over time")
    for device, winner in [("Mobile", "A"), ("Desktop", "B")]:
        clicks = [clicked for _, *kind, clicked in log if kind == [device, winner]]
        kind = page.locator("summary", has_text=device).inner_text()
        assert f"ad {winner} {100 * np.mean(clicks):.3g}%" in kind

    person.click("Retrain on this feedback")
    person.sees("Retrain v1?")
    page.get_by_label("Save without promoting").check()
    person.click("Retrain v1")
    person.sees("Training saved v2, but did not promote it")
    person.open("Versions")
    person.click("Try on a share")
    page.get_by_label("Share of the requests").fill("50")
    person.click("Try v2 on a share")
    eventually(lambda: service.answer("/metrics").get("trial"))
    play(service, 200, generator)
    person.open("Watch")
    person.sees("The trial of v2", "for each 100 visitors", "v2's saved model")
    person.click("Promote v2")
    person.click("Promote v2")
    eventually(lambda: not service.answer("/metrics").get("trial"))
    play(service, 150, generator)
    person.open("Watch")
    person.sees("with v2 as the current version", "Stable")


@pytest.mark.slow
def test_the_pages_work_while_the_database_is_down(models, launch, stopping, tmp_path):
    url = f"postgresql://user:sesame@127.0.0.1:{free_port()}/ads"
    console = stopping(launch(tmp_path, "--no-browser", ADCLICK_DATABASE_URL=url))
    words = console.get("/loop").text
    assert "The feedback database cannot be used" in words
    assert "sesame" not in words
    assert console.get("/versions").is_success
