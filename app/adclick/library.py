"""adclick from Python: `train`, `retrain`, `load` and `Model`. The commands call these too."""

import html
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from adclick.errors import AdclickError, option
from adclick.evaluation import wording
from adclick.files import save_as
from adclick.model.inputs import choose_features
from adclick.model.names import snake_case
from adclick.options import TableOptions, TrainingOptions, taking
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
# A table's own column for each name that the model has; or the same as NAME=COLUMN.
Columns = Mapping[str, Label] | Iterable[str] | None
Options = TypeVar("Options", bound=TableOptions)

_adapter = cache(TypeAdapter)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained model. `train` and `load` make one."""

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
        instead, and the columns `not_scored` and `out_of_range` are added.
        """
        if not isinstance(frame, pd.DataFrame):
            raise AdclickError("predict takes a pandas DataFrame. `adclick predict` scores a file.")
        table = TableFrame(frame, decimal, _pairs(column), every_row=True)
        return predict_frame(table, Scoring(self.card, self._cut(threshold)), details)

    @taking(TableOptions, annotated=False)
    def evaluate(
        self,
        data: Data,
        *,
        impressions: Label = None,
        column: Columns = None,
        progress: Progress = no_progress,
        **options: Any,
    ) -> TableEvaluation:
        """Returns the model's figures on a table whose outcomes are known."""
        reading = _as_options(TableOptions, options)
        table = replace(table_of(data, reading), renamed=_pairs(column))
        return evaluate_table(table, self.card, _name(impressions), reading, progress)

    def sql(
        self,
        dialect: str,
        table: str,
        *,
        column: Columns = None,
        choose: str | None = None,
        threshold: float | None = None,
    ) -> str:
        """Returns one SELECT of the table's columns, with `probability` and `prediction` added."""
        from adclick.scoring.sql import scoring_query

        card, features = self.card, self.card.features
        trained_on = [Wanted(card.data.columns.get(f.name, f.column), f.name) for f in features]
        found = zip(features, renamed(trained_on, _pairs(column)), strict=True)
        columns = {feature.name: wanted.column for feature, wanted in found}
        chosen = None if choose is None else category_named(card, choose)
        table = checked("table", table, str)
        return scoring_query(card, dialect, table, columns, self._cut(threshold), chosen)

    def save_report(self, path: FilePath) -> Path:
        """Writes the report, a page to open in a browser, and returns its path."""
        return save_as(Path(path).expanduser(), REPORT, self._report().encode())

    def __repr__(self) -> str:
        return "\n".join(self._summary())

    def _repr_html_(self) -> str:
        headline, *lines = map(html.escape, self._summary())
        # Notebooks would typeset what stands between two dollar signs, but never inside <pre>.
        style = "white-space: pre-wrap; font-family: inherit"
        return f'<pre style="{style}"><strong>{headline}</strong>\n' + "\n".join(lines) + "</pre>"

    def _cut(self, threshold: float | None) -> float:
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
        return [printable(line) for part in parts for line in part.split("\n")]


def load(models: FilePath = "models", version: str | None = None) -> Model:
    """Loads a version from a model folder; by default, the current one."""
    saved = ModelFolder(models).load(checked("version", version, str | None))
    return Model(saved.card, lambda: saved.report().decode())


@taking(TrainingOptions, annotated=False)
def train(
    data: Data,
    *,
    models: FilePath | None = None,
    no_promote: bool = False,
    progress: Progress = no_progress,
    **options: Any,
) -> Model:
    """Trains a model on a table, and tests it. With `models`, saves it in that folder.

    The keywords are the options that `adclick train --help` explains.
    """
    from adclick.training import train as training  # It is slow to import, and needless to `load`.

    chosen = _as_options(TrainingOptions, options)
    table, folder = table_of(data, chosen), None if models is None else ModelFolder(models)
    trained = training.train(table, chosen, folder, promote=not no_promote, progress=progress)
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def declare(
    models: FilePath = "models",
    *,
    features: Label | Iterable[Label] = None,
    categorical: Label | Iterable[Label] = None,
) -> Definition:
    """Starts with no data: saves a blank version that takes these features, and makes it current.

    Where there is a model already, the new version is that model with these features optional.
    """
    from adclick.training import declare as declaring

    specs = choose_features(_names(features), _names(categorical))
    return declaring.declare(ModelFolder(models), specs)


def retrain(
    models: FilePath = "models", *, click_window: float | None = None, no_promote: bool = False
) -> Model:
    """Updates the current model by recorded feedback, and promotes the result if it is better."""
    from adclick.loop.retraining import retrain as retraining
    from adclick.loop.store.database import opened
    from adclick.loop.store.settled import settled_rows

    folder = ModelFolder(models)
    with opened(folder.store.place(), click_window) as (database, window):
        current = folder.load()
        read = partial(settled_rows, database, current.model, window, unlabelled=True)
        trained = retraining.retrain(folder, current, read, not no_promote)
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def checked(keyword: str, value: object, kind: Any) -> Any:
    """Returns the value as that type. A caller in Python may pass anything."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise AdclickError(f"{option(keyword)}: {error.errors()[0]['msg']}.") from None


def _as_options(options: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Returns the keywords as the command line would give them, where every label is text."""
    values = {name: value for name, value in keywords.items() if value is not None}
    for known in (known for known in fields(options) if known.name in values):
        value, kind = values[known.name], get_args(known.type)[0]
        if kind == str | None:
            values[known.name] = _name(value)
        elif kind == list[str] | None:
            if isinstance(value, Mapping) and known.name == "baseline":
                value = [f"{snake_case(column_name(k))}={level}" for k, level in value.items()]
            values[known.name] = _names(value)
        else:
            values[known.name] = checked(known.name, value, kind)
    return options(**values)


def _name(label: Label) -> str | None:
    return None if label is None else column_name(label)


def _names(labels: Label | Iterable[Label]) -> list[str]:
    if labels is None:
        return []
    return list(map(column_name, labels if pd.api.types.is_list_like(labels) else [labels]))


def _pairs(columns: Columns) -> list[str]:
    if isinstance(columns, Mapping):
        return [f"{name}={column_name(label)}" for name, label in columns.items()]
    return _names(columns)
