import io

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adclick
from adclick.registry.folder import ModelFolder
from tests.support import MIXED_OPTIONS, mixed, saved, shaped

NUMBERS = st.floats(-100, 200) | st.floats(-1e100, 1e100)
ROW = st.fixed_dictionaries(
    {
        "age": st.none() | NUMBERS,
        "visits": st.floats(-100, 200),
        "device": st.sampled_from(["phone", "desktop", "3", "watch", "never seen", None]),
    }
)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (mixed(), MIXED_OPTIONS),
        pytest.param(shaped(), MIXED_OPTIONS, marks=pytest.mark.slow),
        pytest.param(
            mixed(), [*MIXED_OPTIONS, "--scaler=minmax", "--solver=sgd"], marks=pytest.mark.slow
        ),
        pytest.param(mixed(), ["--feature=Visits"], marks=pytest.mark.slow),
    ],
)
def test_the_scorer_gives_the_pipelines_probabilities(cli, tmp_path, table, options):
    names = [feature["name"] for feature in cli.train(table, *options)["features"]]
    scorer = ModelFolder(tmp_path / "models").load().scorer
    pipeline = joblib.load("models/v1/pipeline.joblib")

    @given(st.lists(ROW, min_size=1, max_size=5))
    def check(rows):
        columns = {name: [row[name] for row in rows] for name in names}
        expected = pipeline.predict_proba(pd.DataFrame(columns))[:, 1]
        np.testing.assert_allclose(scorer.score_columns(columns)[0], expected, 0, 1e-9)
        np.testing.assert_allclose([scorer.score_row(row)[0] for row in rows], expected, 0, 1e-9)

    check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "14", "007"],
        ["3", "14", ""],
        ["1.50", "2", "2.0"],
        ["True", "FALSE", "false"],
        ["Phone", "phone", " PHONE", "Smart  TV", "smart tv", "N/A", "-"],
        ["NA", "EU", "ＡＰＡＣ", "apac", "ılık", "ilik"],  # noqa: RUF001
        ["=a", "'=a", "3", "3.0", "x"],
    ],
)
def test_the_pipeline_alone_scores_what_pandas_reads_of_the_training_file(cli, spellings):
    generator = np.random.default_rng(0)
    places = generator.integers(0, len(spellings), 300)
    clicked = generator.random(300) < (places + 1) / 8
    file = saved(pd.DataFrame({"Ad Code": np.array(spellings)[places], "Clicked": clicked * 1}))
    cli.train(file, "--categorical=Ad Code", "--test-size=0")
    ours = pd.read_csv(io.StringIO(cli("predict", file).out))["probability"].to_numpy()
    frame, pipeline = pd.read_csv(file), joblib.load("models/v1/pipeline.joblib")
    for form in (frame, frame.rename(columns={"Ad Code": "ad_code"})):
        assert pipeline.predict_proba(form)[:, 1] == pytest.approx(ours, abs=1e-9)
    if "NA" not in spellings:  # pandas has made it an empty cell
        scored = adclick.load("models").predict(frame)
        assert scored["probability"].to_numpy() == pytest.approx(ours, abs=1e-9)
