import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adclick.registry.folder import ModelFolder
from tests.support import MIXED_OPTIONS, mixed

NUMBERS = st.floats(-100, 200) | st.floats(-1e100, 1e100)
ROW = st.fixed_dictionaries(
    {
        "age": st.none() | NUMBERS,
        "visits": st.floats(-100, 200),
        "device": st.sampled_from(["phone", "desktop", "3", "watch", "never seen", None]),
    }
)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "options",
    [MIXED_OPTIONS, [*MIXED_OPTIONS, "--scaler=minmax", "--solver=sgd"], ["--feature=Visits"]],
)
def test_the_scorer_gives_the_pipelines_probabilities(cli, tmp_path, options):
    names = [feature["name"] for feature in cli.train(mixed(), *options)["features"]]
    scorer = ModelFolder(tmp_path / "models").load().scorer
    pipeline = joblib.load("models/v1/pipeline.joblib")

    @given(st.lists(ROW, min_size=1, max_size=5))
    def check(rows):
        columns = {name: [row[name] for row in rows] for name in names}
        expected = pipeline.predict_proba(pd.DataFrame(columns))[:, 1]
        np.testing.assert_allclose(scorer.score_columns(columns)[0], expected, 0, 1e-9)
        np.testing.assert_allclose([scorer.score_row(row)[0] for row in rows], expected, 0, 1e-9)

    check()
