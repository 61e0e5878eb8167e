import pytest

import adclick
from adclick.console.controls import ConsoleSpelling
from adclick.console.pages import render
from adclick.errors import ShellSpelling, Spelling, spelled_for
from tests.support import visitors


def refusal(spelling, function, *arguments):
    with spelled_for(spelling), pytest.raises(adclick.AdclickError) as raised:
        function(*arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("spelling", "command", "flag"),
    [
        (Spelling(), "Run `adclick train FILE` to make one", "pass skip_bad_rows"),
        (ShellSpelling(), "Run `adclick train FILE` to make one", "pass --skip-bad-rows"),
        (ConsoleSpelling(), "Use “Train” to make one", "tick “Skip bad rows”"),
    ],
)
def test_a_remedy_is_named_as_its_reader_knows_it(spelling, command, flag):
    assert command in refusal(spelling, adclick.load)
    table = visitors().astype({"Salary": object})
    table.loc[3, "Salary"] = "lots"
    assert flag in refusal(spelling, adclick.train, table)


def test_a_page_leaves_a_users_words_in_a_message_as_they_are():
    message = "The levels are Season pass “Gold”, Fun run “5k” and `train`."
    assert message in render("error.html", message=message).body.decode()
