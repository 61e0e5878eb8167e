"""Puts the words, tables and charts of a report on one page."""

from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from adclick.evaluation import wording
from adclick.evaluation.scores import Scores
from adclick.model.inputs import Feature
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.report.chart import chart_style
from adclick.report.data_charts import data_charts
from adclick.report.model_charts import model_charts
from adclick.report.quality_charts import quality_charts
from adclick.report.sample import MOST_OF_EACH_OUTCOME, Points
from adclick.text import figure, shortened

_MOST_FEATURES = 6
_MOST_LINES = 200


def render_report(card: Card, holdout: Scores, train: Points, test: Points) -> str:
    scorer = Scorer(card.features, card.parameters)
    features = _strongest(card, scorer, train)
    environment = Environment(
        loader=PackageLoader("adclick.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(figure=figure, shortened=shortened)
    with chart_style():
        return environment.get_template("report.html").render(
            card=card,
            wording=wording,
            most_lines=_MOST_LINES,
            features_drawn=len(features),
            sample_size=MOST_OF_EACH_OUTCOME if train.sampled or test.sampled else None,
            data_charts=data_charts(card, features, train),
            model_charts=model_charts(card, scorer, features, train, test),
            quality_charts=quality_charts(holdout),
            decisions=_decisions(card, holdout),
        )


def _strongest(card: Card, scorer: Scorer, points: Points) -> list[Feature]:
    parts = scorer.parts(points.features)
    strongest = sorted(card.features, key=lambda f: -parts[f.name].std())[:_MOST_FEATURES]
    return [feature for feature in card.features if feature in strongest]


def _decisions(card: Card, holdout: Scores) -> list[dict[str, Any]]:
    """The slider's stops, each with its confusion matrix."""
    if not len(holdout.clicked):
        return []
    grid = np.arange(101) / 100
    if card.evaluation.baseline.click_rate < 0.1:
        # Even steps would jump over all the scores at once.
        scores = np.quantile(holdout.probabilities, grid)
        grid = np.array([0, 1, *(float(f"{score:.3g}") for score in scores)])
    return [
        {"threshold": threshold, **holdout.confusion_matrix(threshold).model_dump()}
        for threshold in sorted({*grid.tolist(), card.threshold})
    ]
