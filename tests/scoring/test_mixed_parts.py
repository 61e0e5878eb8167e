"""A folder's parts may hold one column in different types."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support import visitors


@pytest.mark.parametrize("options", [[], ["--top=4"]])
def test_parquet_gets_a_type_that_holds_every_part(cli, options):
    cli.train(visitors(), "--plain")
    long_id = 120210000000000013
    parts = [
        {"Time Spent on Site": [40, 39], "Id": [long_id, 2], "Note": [1, 2], "Gap": [None, None]},
        {"Time Spent on Site": [30.5, 20], "Id": [3.0, 4.5], "Note": ["a", "b"], "Gap": [1, 2]},
    ]
    Path("parts").mkdir()
    for number, part in enumerate(parts):
        pd.DataFrame(part).assign(Salary=50_000).to_parquet(f"parts/{number}.parquet")
    cli("predict", "parts", "--output=scored.parquet", *options)
    scored = pd.read_parquet("scored.parquet")
    assert scored["Time Spent on Site"].tolist() == [40, 39, 30.5, 20]
    assert scored["Id"].tolist() == [str(long_id), "2", "3", "4.5"]
    assert scored["Note"].tolist() == ["1", "2", "a", "b"]
    assert scored["Gap"].dropna().tolist() == [1, 2]
    assert scored["probability"].notna().all()
