"""Puts the words, tables and charts of a report on one page."""

import re
import shlex

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from adclick.evaluation import wording
from adclick.evaluation.scores import Scores
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.report import summary
from adclick.report.chart import MOST_OF_EACH_OUTCOME, STYLE, Points
from adclick.report.data_charts import data_charts
from adclick.report.model_charts import FeatureCharts, model_charts, note_on_pairs
from adclick.report.quality import quality_charts, slider_data
from adclick.text import figure, percent, printable

_MOST_FEATURES = 6
_MOST_EFFECTS = 12
# A figure in a table, which must not be broken across lines.
_NUMERAL = re.compile(r"[-+\d.,e%:]{1,20}")
_THRESHOLD_NOTICE = re.compile(r'<aside id="new-threshold".*?</aside>', re.DOTALL)
_CONSOLE_STYLE = b"<style>.in-shell { display: none; } .in-console { display: revert; }</style>"


def template_environment() -> Environment:
    """Returns the Jinja environment, which escapes users' text. The console builds on it too."""
    environment = Environment(
        loader=PackageLoader("adclick.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable_text,
    )
    environment.filters.update(figure=figure, percent=percent, share="{:.1%}".format)
    environment.globals.update(wording=wording, summary=summary)
    environment.tests["numeral"] = _NUMERAL.fullmatch
    return environment


def _printable_text(value: object) -> object:
    """Makes plain text printable. Markup is a subclass of `str`, and must stay as it is."""
    return printable(value) if type(value) is str else value


def render_report(card: Card, holdout: Scores, train: Points, test: Points) -> str:
    """Returns the report as one HTML page, with its images and its script inside."""
    scorer = Scorer(card.features, card.parameters)
    effects = summary.clearest_effects(card, _MOST_EFFECTS)
    strongest = card.by_sway()[:_MOST_FEATURES]
    strongest_in_card_order = [feature for feature in card.features if feature in strongest]
    is_sampled = train.is_sampled or test.is_sampled
    has_holdout = len(holdout.clicked) > 0
    template = template_environment().get_template("report.html")
    with matplotlib.rc_context(STYLE):
        return template.render(
            card=card,
            effects=effects,
            sales_warning=summary.clicks_are_not_sales(card, _option_for),
            features_drawn=len(strongest),
            sample_size=MOST_OF_EACH_OUTCOME if is_sampled else None,
            feature_charts=FeatureCharts(card, scorer, train.sample).of(strongest),
            note_on_pairs=note_on_pairs(card),
            data_charts=data_charts(card, strongest_in_card_order, train),
            model_charts=model_charts(card, scorer, effects, train, test),
            quality_charts=quality_charts(holdout, card.target.words),
            cuts=slider_data(card, scorer, holdout, train) if has_holdout else None,
        )


def with_threshold_notice(report: str, card: Card) -> str:
    """Returns a report with the figures at the card's threshold on top, in place of earlier ones.

    The report cannot be made anew, since its charts need the rows, which no version keeps.
    """
    notice = template_environment().get_template("threshold_notice.html").render(card=card)
    return _THRESHOLD_NOTICE.sub("", report).replace("<body>", f"<body>{notice}", 1)


def for_the_console(report: bytes) -> bytes:
    """Returns a report that names the console's controls, where its file names options."""
    return report.replace(b"</head>", _CONSOLE_STYLE + b"</head>", 1)


def _option_for(target: str) -> str:
    """Returns the one option to change. The card does not know how its table was opened."""
    return shlex.join(["--target", target])
