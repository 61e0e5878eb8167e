"""Models of many pairs, with made-up weights."""

import io
from itertools import combinations

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from adclick.model.inputs import Categorical, Numeric
from adclick.model.scorer import Parameters, Scorer
from adclick.model.terms import Pair
from adclick.model.terms.pair import Side
from adclick.training.pipeline import pipeline_file

LEVELS = {"ad": 3, "site": 70, "town": 70}


def many_pairs(generator):
    """Returns features, and pairs of them: one is large, and a number has two sets of edges."""
    age = Numeric(name="age", column="age", minimum=0, maximum=9, median=4, accepts_null=True)
    features = [age]
    sides = [Side(input="age", edges=[2, 5]), Side(input="age", edges=[1, 3, 4, 8])]
    for name, count in LEVELS.items():
        levels = [f"level {code}" for code in range(count)]
        features.append(Categorical(name=name, column=name, levels=levels, accepts_null=True))
        sides.append(Side(input=name, edges=None))

    pairs = []
    for first, second in list(combinations(sides, 2))[1:]:
        shape = [len(side.edges or range(LEVELS[side.input])) + 2 for side in (first, second)]
        cells = np.argwhere(generator.random(shape) < 0.7).tolist()
        weights = generator.normal(size=len(cells)).tolist()
        inputs = first.input, second.input
        pairs.append(Pair(inputs=inputs, sides=(first, second), cells=cells, weights=weights))
    return features, Parameters(intercept=-1, terms=pairs)


def test_every_way_of_scoring_many_pairs_gives_the_pipelines_answers():
    generator = np.random.default_rng(0)
    features, parameters = many_pairs(generator)
    scorer = Scorer(features, parameters)
    pipeline = joblib.load(io.BytesIO(pipeline_file(features, parameters, "lbfgs")))
    columns = {"age": generator.choice([None, *range(-1, 11)], 5000).tolist()}
    for feature in features[1:]:
        columns[feature.name] = generator.choice([None, "new", *feature.levels], 5000).tolist()
    table = pd.DataFrame(columns)
    expected = pipeline.predict_proba(table)[:, 1]

    assert scorer.score_columns(columns)[0] == pytest.approx(expected, abs=1e-12)
    for number in range(50):
        row = {name: cells[number] for name, cells in columns.items()}
        assert scorer.score_row(row)[0] == pytest.approx(expected[number], abs=1e-12)
        explained = parameters.intercept + sum(scorer.row_parts(row).values())
        assert expit(explained) == pytest.approx(expected[number], abs=1e-12)

    visitor = {"age": 4, "site": "level 1", "town": "level 2"}
    candidates = scorer.read_candidates({"ad": columns["ad"][:20]}, 20)
    ranked = expit(scorer.score_candidates(visitor, candidates).log_odds)
    with_each_ad = table[:20].assign(**visitor)
    assert ranked == pytest.approx(pipeline.predict_proba(with_each_ad)[:, 1], abs=1e-12)
