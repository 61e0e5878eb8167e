import numpy as np
import pytest

from adclick.errors import DataError
from adclick.tables.columns.dates import read_times


@pytest.mark.parametrize(
    "earliest_first",
    [
        ["2023-12-31", "2024-01-02 09:30", "2024-01-02T10:00:00Z"],
        ["2024-01-02T10:00:00+05:00", "2024-01-02T06:00:00+00:00"],
        ["02/01/2024", "13/01/2024", "01/02/2024"],
        ["01/02/2024", "01/13/2024", "02/01/2024"],
        ["31.12.23", "1.2.24", "2.2.24"],
        ["1/13/2024 9:00 AM", "1/13/2024 11:00 AM", "1/13/2024 1:00 PM"],
        ["Dec 5, 2023", "2 January 2024", "03-Apr-24"],
        ["2026-10-01|7", "2026-10-01|10", "2026-10-02|0"],
        ["10/13/2026|7", "10/13/2026|23", "10/14/2026|0"],
        ["9999", "45292", "45292.5"],
    ],
)
def test_times_sort_as_people_mean_them(earliest_first):
    times, _ = read_times(earliest_first, "When")
    assert (np.diff(times) > 0).all()


@pytest.mark.parametrize(
    "cells",
    [["01/02/2024", "02/01/2024"], ["13/01/2024", "01/13/2024"], ["2024-05-01", "13/01/2024"]],
)
def test_day_and_month_are_never_guessed(cells):
    with pytest.raises(DataError, match="Write the column as 2024-12-31"):
        read_times(cells, "When")


def test_what_is_no_whole_date_has_no_time():
    times, _ = read_times(["2024-01-02", "10:30", "Monday", ""], "When")
    assert np.isnan(times).tolist() == [False, True, True, True]
