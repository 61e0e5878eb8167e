import pytest

from adclick.tables.preview import Preview


@pytest.mark.parametrize(
    ("header", "outcome"),
    [
        (["Do Not Email", "Converted", "A free copy of the book"], "Converted"),
        (["yes", "no"], "yes"),
        (["Ad clicked", "Not clicked", "Purchased"], "Ad clicked"),
        (["is_converted", "Newsletter"], "is_converted"),
        (["Housing", "Renewed", "Do Not Call"], "Renewed"),
    ],
)
def test_the_guess_among_yes_or_no_columns_goes_by_name_and_then_by_place(header, outcome):
    top = Preview(header, values={column: ["0", "1"] for column in header})
    assert top.likely_outcome().target == outcome
