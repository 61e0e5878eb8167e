"""The page on which a person checks the columns, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support import mixed, saved

pytestmark = pytest.mark.slow


def leads():
    table = mixed().rename(columns={"Clicked": "Converted"})
    return saved(table.assign(**{"A free copy of the book": ["Yes", "No", "No"] * 200}))


def test_a_guessed_outcome_is_marked_until_the_person_chooses(person):
    person.gives(leads())
    person.sees("A guess", "took “Converted” for the outcome")
    person.page.get_by_text("More options").click()
    person.chooses("Decimal sign", "Point: 1.5")
    person.sees("took “Converted” for the outcome")
    person.chooses("Outcome", "A free copy of the book")
    assert "A guess" not in person.sees("What to learn from")


def test_the_choice_of_columns_outlasts_a_reload_and_another_page(person):
    page = person.page
    person.gives(leads())
    person.sees("What to learn from")
    left_out = page.get_by_role("radiogroup", name="Device").get_by_label("Leave out")
    with page.expect_response("**/draft?*"):
        left_out.check()
    page.reload()
    expect(left_out).to_be_checked()
    person.open("Train")
    person.click("Go on with it")
    expect(left_out).to_be_checked()
    person.click("Train")
    assert "Device" not in person.sees("Try a visitor").split("The data")[0]


def test_an_arrow_key_reads_nothing_until_it_is_applied(person):
    page = person.page
    person.gives(leads())
    person.sees("What to learn from")
    sent = []
    page.on("request", lambda request: sent.append(request.url))
    outcome = page.get_by_label("Outcome", exact=True)
    for key in ("Home", "ArrowDown", "End"):
        outcome.press(key)
    person.sees("Apply")
    assert sent == []
    with page.expect_navigation():
        outcome.press("Enter")
    page.get_by_role("radiogroup", name="Converted").wait_for()
    expect(outcome).to_be_focused()
