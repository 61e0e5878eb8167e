"""adclick from Python: `train`, `retrain`, `load` and `Model`. The commands call these too.

The examples in this file go on from that of `train`, which makes `visitors` and `model`.
"""

import html
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from adclick.errors import AdclickError, option
from adclick.evaluation import wording
from adclick.files import save_as
from adclick.model.inputs import choose_features
from adclick.model.names import snake_case
from adclick.options import TableOptions, TrainingOptions
from adclick.registry.card import Card, Definition
from adclick.registry.folder import ModelFolder
from adclick.registry.version import REPORT
from adclick.report.summary import clicks_are_not_sales, findings, row_summary, rows_left_out
from adclick.scoring.evaluate import TableEvaluation, evaluate_table
from adclick.scoring.predict import Scoring, category_named, predict_frame
from adclick.tables.features import renamed
from adclick.tables.formats.frame import TableFrame, column_name
from adclick.tables.header import Wanted
from adclick.tables.source import Progress, no_progress, table_of
from adclick.text import printable

if TYPE_CHECKING:
    from adclick.training.testing import Rival

FilePath = str | os.PathLike[str]
# A file's path, a database's URL, or a DataFrame of pandas or of Spark.
Data = Any
# A column's label: usually text, but a DataFrame's may be anything.
Label = Any
# One label, or several.
Labels = Label | Iterable[Label]
# A table's own column for each name that the model has; or the same as NAME=COLUMN.
Columns = Mapping[str, Label] | Iterable[str] | None
Options = TypeVar("Options", bound=TableOptions)

_adapter = cache(TypeAdapter)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained model. `train` and `load` make one, and printing it gives its verdict.

    Its `card` holds every fact about it. With the `model` from the example of `train`:

    >>> [feature.name for feature in model.card.features]
    ['minutes', 'device']
    >>> model.card.evaluation.roc_auc > 0.7
    True
    """

    card: Card
    _report: Callable[[], str]
    # Notes on how the training table was read. They may quote its cells, so they are not saved.
    notes: list[str] = field(default_factory=list)
    # Why `train` saved this version without making it the current one.
    objection: str | None = None
    # How the model that was current did on this one's test rows, if it takes the same features.
    previous: "Rival | None" = None

    def predict(
        self,
        frame: pd.DataFrame,
        *,
        threshold: float | None = None,
        column: Columns = None,
        decimal: str | None = None,
        details: bool = False,
    ) -> pd.DataFrame:
        """Returns each row's `probability` and `prediction`, under the frame's index.

        A row that cannot be scored raises an error. With `details` it gets no probability
        instead, and the columns `not_scored` and `out_of_range` are added. `column` gives the
        frame's own label for a feature, where that differs.

        With the `model` from the example of `train`:

        >>> new = pd.DataFrame({"Stay": [2, 38], "Device": ["phone", "desktop"]})
        >>> scores = model.predict(new, threshold=0.5, column={"minutes": "Stay"})
        >>> scores["prediction"].tolist()
        [0, 1]
        """
        if not isinstance(frame, pd.DataFrame):
            raise AdclickError("predict takes a pandas DataFrame. `adclick predict` scores a file.")
        table = TableFrame(frame, decimal, _pairs(column), every_row=True)
        scoring = Scoring(self.card, self._threshold(threshold))
        return predict_frame(table, scoring, details)

    def evaluate(
        self,
        data: Data,
        *,
        impressions: Label = None,
        column: Columns = None,
        table: str | None = None,
        query: str | None = None,
        max_rows: int | None = None,
        skip_bad_rows: bool = False,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        progress: Progress = no_progress,
    ) -> TableEvaluation:
        """Returns the model's figures on a table whose outcomes are known.

        The keywords are the options that `adclick evaluate --help` explains. With the `model` and
        the `visitors` from the example of `train`:

        >>> evaluation = model.evaluate(visitors.tail(500))
        >>> evaluation.rows
        500
        >>> evaluation.roc_auc > 0.7
        True
        """
        reading = _as_options(TableOptions, arguments=locals())
        source = replace(table_of(data, reading), renamed=_pairs(column))
        return evaluate_table(source, self.card, _name(impressions), reading, progress)

    def sql(
        self,
        dialect: str,
        table: str,
        *,
        column: Columns = None,
        choose: str | None = None,
        threshold: float | None = None,
    ) -> str:
        """Returns one SELECT of the table's columns, with `probability` and `prediction` added.

        `choose` names a category whose best level is added too. With the `model` and the
        `visitors` from the example of `train`:

        >>> import sqlite3
        >>> database = sqlite3.connect(":memory:")
        >>> _ = visitors.to_sql("visitors", database, index=False)
        >>> scored = pd.read_sql(model.sql("sqlite", "visitors"), database)
        >>> list(scored.columns)
        ['Minutes', 'Device', 'Clicked', 'probability', 'prediction']
        >>> database.close()
        """
        from adclick.scoring.sql import scoring_query

        card = self.card
        trained_on = []
        for feature in card.features:
            trained_column = card.data.columns.get(feature.name, feature.column)
            trained_on.append(Wanted(trained_column, feature.name))
        wanted = renamed(trained_on, _pairs(column))
        columns = {}
        for feature, in_table in zip(card.features, wanted, strict=True):
            columns[feature.name] = in_table.column
        chosen = None if choose is None else category_named(card, choose)
        table = checked("table", table, str)
        return scoring_query(card, dialect, table, columns, self._threshold(threshold), chosen)

    def save_report(self, path: FilePath) -> Path:
        """Writes the report, a page to open in a browser, and returns its path.

        >>> model.save_report("clicks.html").name
        'clicks.html'
        """
        return save_as(Path(path).expanduser(), REPORT, self._report().encode())

    def __repr__(self) -> str:
        return "\n".join(self._summary())

    def _repr_html_(self) -> str:
        headline, *lines = map(html.escape, self._summary())
        # Notebooks would typeset what stands between two dollar signs, but never inside <pre>.
        style = "white-space: pre-wrap; font-family: inherit"
        return f'<pre style="{style}"><strong>{headline}</strong>\n' + "\n".join(lines) + "</pre>"

    def _threshold(self, threshold: float | None) -> float:
        """Returns the threshold that the caller gave, or else the model's own."""
        cut = self.card.threshold if threshold is None else checked("threshold", threshold, float)
        if not 0 <= cut <= 1:
            raise AdclickError(f"{option('threshold')} takes a number from 0 to 1.")
        return float(cut)

    def _summary(self) -> list[str]:
        card = self.card
        parts = [*rows_left_out(card), *findings(card)]
        parts += clicks_are_not_sales(card, lambda column: f"target={column!r}")
        parts += [
            *wording.verdict(card.evaluation, card.target.words),
            card.target.meaning,
            row_summary(card),
        ]
        parts += [*card.notes, *self.notes]
        if self.objection:
            parts.append(f"{card.version} is saved, but was not promoted: {self.objection}.")
        lines = "\n".join(parts).split("\n")
        return [printable(line) for line in lines]


def load(models: FilePath = "models", version: str | None = None) -> Model:
    """Loads a version from a model folder; by default, the current one.

    `models` is a path, or a bucket's URL. After the example of `train`:

    >>> adclick.load("models").card.version
    'v1'
    """
    saved = ModelFolder(models).load(checked("version", version, str | None))
    return Model(saved.card, lambda: saved.report().decode())


def train(
    data: Data,
    *,
    models: FilePath | None = None,
    no_promote: bool = False,
    # Which columns to use.
    target: Label = None,
    positive: object = None,
    features: Labels = None,
    categorical: Labels = None,
    exclude: Labels = None,
    impressions: Label = None,
    spend: Label = None,
    # Testing the model.
    time_column: Label = None,
    group: Label = None,
    test_size: float = 0.2,
    seed: int = 0,
    # Where to cut.
    threshold: float | str | None = None,
    click_value: float | None = None,
    impression_cost: float | None = None,
    # Fitting.
    baseline: Mapping[Label, object] | Iterable[str] | None = None,
    scaler: Literal["standard", "minmax"] = "standard",
    solver: Literal["lbfgs", "sgd"] = "lbfgs",
    plain: bool = False,
    # Reading the table.
    negative_sample_rate: float = 1,
    table: str | None = None,
    query: str | None = None,
    max_rows: int | None = None,
    skip_bad_rows: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    progress: Progress = no_progress,
) -> Model:
    """Trains a model on a table, and tests it. With `models`, saves it in that folder.

    `data` is a file's path, a database's URL, or a DataFrame of pandas or Spark. The keywords are
    the options that `adclick train --help` explains. A table or an option that cannot be used
    raises `AdclickError`, whose message names the remedy.

    This example generates visitors who click more, the longer they stay:

    >>> import adclick
    >>> import numpy as np
    >>> import pandas as pd
    >>> random = np.random.default_rng(0)
    >>> visitors = pd.DataFrame({"Minutes": random.uniform(0, 40, 2000).round(1)})
    >>> visitors["Device"] = random.choice(["phone", "desktop"], 2000)
    >>> visitors["Clicked"] = random.random(2000) < visitors["Minutes"] / 40
    >>> model = adclick.train(visitors, features="Minutes", categorical="Device", models="models")
    >>> model.card.version
    'v1'
    """
    options = _as_options(TrainingOptions, arguments=locals())

    from adclick.training import train as training  # It is slow to import, and needless to `load`.

    source = table_of(data, options)
    folder = None if models is None else ModelFolder(models)
    trained = training.train(source, options, folder, promote=not no_promote, progress=progress)
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def declare(
    models: FilePath = "models",
    *,
    features: Labels = None,
    categorical: Labels = None,
) -> Definition:
    """Starts with no data: saves a blank version that takes these features, and makes it current.

    Where there is a model already, the new version is that model with these features optional.

    >>> import adclick
    >>> blank = adclick.declare("new-models", categorical=["device", "ad"])
    >>> [feature.name for feature in blank.features]
    ['device', 'ad']
    """
    from adclick.training import declare as declaring

    specs = choose_features(_names(features), _names(categorical))
    return declaring.declare(ModelFolder(models), specs)


def retrain(
    models: FilePath = "models",
    *,
    click_window: float | None = None,
    no_promote: bool = False,
    progress: Progress = no_progress,
) -> Model:
    """Updates the current model by recorded feedback, and promotes the result if it is better.

    The feedback is what `adclick serve --record` stored; ADCLICK_DATA_DIR or ADCLICK_DATABASE_URL
    says where. `click_window` is how many seconds after a prediction a click may come. Where there
    is too little to learn from, it raises `AdclickError`, which a scheduled job should expect:

    >>> try:
    ...     print(adclick.retrain("models").objection or "Promoted.")
    ... except adclick.AdclickError as error:
    ...     print(error)  # doctest: +ELLIPSIS
    Nothing is recorded in ...
    """
    from adclick.loop.results.waiting import telling_what_waits
    from adclick.loop.retraining import retrain as retraining
    from adclick.loop.store.database import opened
    from adclick.loop.store.settled import settled_rows

    folder = ModelFolder(models)
    with opened(folder.store.place(), click_window) as (database, window):
        current = folder.load()
        read = partial(settled_rows, database, current.model, window, for_a_model=True)
        with telling_what_waits(database, current.model, window):
            trained = retraining.retrain(folder, current, read, not no_promote, progress)
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def checked(keyword: str, value: object, kind: Any) -> Any:
    """Returns the value as that type. A caller in Python may pass anything."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise AdclickError(f"{option(keyword)}: {error.errors()[0]['msg']}.") from None


def _as_options(options: type[Options], arguments: Mapping[str, Any]) -> Options:
    """Picks that class's fields from a call's arguments. None stands for a field's default."""
    values = {}
    for known in fields(options):
        value = arguments[known.name]
        if value is not None:
            kind = get_args(known.type)[0]  # The field's type is Annotated[kind, Option].
            values[known.name] = _as_on_command_line(known.name, value, kind)
    return options(**values)


def _as_on_command_line(keyword: str, value: Any, kind: Any) -> Any:
    """Returns a value as the command line would give it, where every label is text."""
    if keyword == "baseline" and isinstance(value, Mapping):
        return [f"{snake_case(column_name(label))}={level}" for label, level in value.items()]
    if kind == str | None:
        return _name(value)
    if kind == list[str] | None:
        return _names(value)
    return checked(keyword, value, kind)


def _name(label: Label) -> str | None:
    return None if label is None else column_name(label)


def _names(labels: Labels) -> list[str]:
    if labels is None:
        return []
    if pd.api.types.is_list_like(labels):
        return [column_name(label) for label in labels]
    return [column_name(labels)]


def _pairs(columns: Columns) -> list[str]:
    """Returns the columns as NAME=COLUMN."""
    if isinstance(columns, Mapping):
        return [f"{name}={column_name(label)}" for name, label in columns.items()]
    return _names(columns)
