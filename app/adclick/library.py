"""adclick from Python: `train`, `retrain`, `load` and `Model`. The commands call these too."""

import html
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from adclick.bulk.evaluate import TableEvaluation, evaluate_table
from adclick.bulk.frame import predict_frame
from adclick.bulk.predict import Scoring, category_named
from adclick.errors import AdclickError, option
from adclick.evaluation import wording
from adclick.files import save_as
from adclick.ingest.columns.outcome import choose_target
from adclick.ingest.formats.frame import TableFrame, column_name
from adclick.ingest.header import Wanted
from adclick.ingest.rows import renamed
from adclick.ingest.source import Progress, Table, TableFile, TableInEngine, no_progress
from adclick.model.inputs import Target, choose_features
from adclick.model.names import snake_case
from adclick.model.pipeline import Solver
from adclick.model.terms.line import Scaler
from adclick.registry.card import Card, Definition
from adclick.registry.folder import ModelFolder
from adclick.registry.version import REPORT
from adclick.report.summary import clicks_are_not_sales, row_summary
from adclick.text import printable
from adclick.training.options import TrainingOptions, checked, parse_baselines, parse_threshold

if TYPE_CHECKING:
    from adclick.training.testing import Rival

FilePath = str | os.PathLike[str]
# A file's path, a database's URL, or a DataFrame of pandas or of Spark.
Data = Any
# A column's label: usually text, but a DataFrame's may be anything.
Label = Any
# A table's own column for each name that the model has; or the same as NAME=COLUMN.
Columns = Mapping[str, Label] | Iterable[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained model. `train` and `load` make one."""

    card: Card
    _report: Callable[[], str]
    # How the training table was read. They may quote its cells, so they are not saved.
    notes: list[str] = field(default_factory=list)
    # Why `train` saved this version without making it the current one.
    objection: str | None = None
    # The model that was current, on this one's test rows, where it takes the same features.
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
        """Each row's `probability` and `prediction`, under the frame's index.

        A row that cannot be scored raises an error. With `details` it gets no probability
        instead, and the columns `not_scored` and `out_of_range` are added.
        """
        if not isinstance(frame, pd.DataFrame):
            raise AdclickError("predict takes a pandas DataFrame. `adclick predict` scores a file.")
        table = TableFrame(frame, decimal, _pairs(column), every_row=True)
        return predict_frame(table, Scoring(self.card, self._cut(threshold)), details)

    def evaluate(
        self,
        data: Data,
        *,
        table: str | None = None,
        query: str | None = None,
        max_rows: int | None = None,
        impressions: Label = None,
        column: Columns = None,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        skip_bad_rows: bool = False,
        progress: Progress = no_progress,
    ) -> TableEvaluation:
        """The model's figures on a table whose outcomes are known."""
        rows = replace(_table(data, sheet, encoding, decimal, table, query), renamed=_pairs(column))
        most = checked("max_rows", max_rows, int | None)
        return evaluate_table(rows, self.card, _name(impressions), skip_bad_rows, most, progress)

    def sql(
        self,
        dialect: str,
        table: str,
        *,
        column: Columns = None,
        choose: str | None = None,
        threshold: float | None = None,
    ) -> str:
        """One SELECT that gives the table's columns, with `probability` and `prediction`."""
        from adclick.export.sql.query import scoring_query

        card, features = self.card, self.card.features
        trained_on = [Wanted(card.data.columns.get(f.name, f.column), f.name) for f in features]
        found = zip(features, renamed(trained_on, _pairs(column)), strict=True)
        columns = {feature.name: wanted.column for feature, wanted in found}
        chosen = None if choose is None else category_named(card, choose)
        table = checked("table", table, str)
        return scoring_query(card, dialect, table, columns, self._cut(threshold), chosen)

    def save_report(self, path: FilePath) -> Path:
        """Write the report, a page to open in a browser."""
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
        parts = card.spending.findings(card.target.column) if card.spending else []
        parts += clicks_are_not_sales(card, lambda column: f"target={column!r}")
        parts += [*wording.verdict(card.evaluation), card.target.meaning, row_summary(card)]
        parts += [*card.notes, *self.notes]
        if self.objection:
            parts.append(f"{card.version} is saved, but was not promoted: {self.objection}.")
        return [printable(line) for part in parts for line in part.split("\n")]


def load(models: FilePath = "models", version: str | None = None) -> Model:
    """A version from a model folder; by default, the current one."""
    saved = ModelFolder(models).load(checked("version", version, str | None))
    return Model(saved.card, lambda: saved.report().decode())


def train(
    data: Data,
    *,
    models: FilePath | None = None,
    table: str | None = None,
    query: str | None = None,
    max_rows: int | None = None,
    target: Label = None,
    positive: object = None,
    features: Label | Iterable[Label] = None,
    categorical: Label | Iterable[Label] = None,
    exclude: Label | Iterable[Label] = None,
    impressions: Label = None,
    spend: Label = None,
    time_column: Label = None,
    group: Label = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad_rows: bool = False,
    test_size: float = 0.2,
    seed: int = 0,
    threshold: float | str | None = None,
    click_value: float | None = None,
    impression_cost: float | None = None,
    negative_sample_rate: float = 1,
    baseline: Mapping[Label, object] | Iterable[str] | None = None,
    scaler: Scaler = "standard",
    solver: Solver = "lbfgs",
    plain: bool = False,
    no_promote: bool = False,
    progress: Progress = no_progress,
) -> Model:
    """Train a model on a table, and test it. With `models`, save it in that folder.

    The keywords are the options that `adclick train --help` explains.
    """
    rows = _table(data, sheet, encoding, decimal, table, query)
    specs = choose_features(_names(features), _names(categorical))
    if isinstance(baseline, Mapping):
        names = {spec.column: spec.name for spec in specs}
        names = names or {name: snake_case(name) for name in map(column_name, baseline)}
        baseline = [f"{names.get(column_name(k), k)}={level}" for k, level in baseline.items()]
    options = TrainingOptions(
        features=specs,
        exclude=_names(exclude),
        target=choose_target(_name(target) or Target().column, _name(positive)),
        names_target=target is not None,
        impressions=_name(impressions),
        spend=_name(spend),
        time_column=_name(time_column),
        group=_name(group),
        test_size=checked("test_size", test_size, float),
        seed=checked("seed", seed, int),
        max_rows=checked("max_rows", max_rows, int | None),
        threshold=parse_threshold(threshold, click_value, impression_cost),
        negative_sample_rate=checked("negative_sample_rate", negative_sample_rate, float),
        baselines=parse_baselines(_names(baseline)),
        scaler=checked("scaler", scaler, Scaler),
        solver=checked("solver", solver, Solver),
        plain=plain,
    )
    from adclick.training import train as training  # slow to import, and needless to `load`

    trained = training.train(
        rows,
        options,
        None if models is None else ModelFolder(models),
        skip_bad_rows=skip_bad_rows,
        promote=not no_promote,
        progress=progress,
    )
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def declare(
    models: FilePath = "models",
    *,
    features: Label | Iterable[Label] = None,
    categorical: Label | Iterable[Label] = None,
) -> Definition:
    """Start with no data: save a blank version that takes these features, and make it current.

    Where there is a model already, the new version is that model with these features optional.
    """
    from adclick.training import declare as declaring

    specs = choose_features(_names(features), _names(categorical))
    return declaring.declare(ModelFolder(models), specs)


def retrain(
    models: FilePath = "models", *, click_window: float | None = None, no_promote: bool = False
) -> Model:
    """Update the current model by recorded feedback, and promote the result if it is better."""
    from adclick.feedback.database import opened
    from adclick.feedback.settled import settled_rows
    from adclick.training.retrain import retrain as retraining

    folder = ModelFolder(models)
    with opened(folder.store.place(), click_window) as (database, window):
        current = folder.load()
        read = partial(settled_rows, database, current.model, window, unlabelled=True)
        trained = retraining.retrain(folder, current, read, not no_promote)
    return Model(trained.card, trained.report, trained.notes, trained.objection, trained.previous)


def _table(
    data: Data,
    sheet: str | None,
    encoding: str | None,
    decimal: str | None,
    table: str | None,
    query: str | None,
) -> Table:
    is_url = isinstance(data, str) and bool(re.match(r"[\w+]{2,}://", data))
    named, choice = 2 - [table, query].count(None), f"{option('table')} or {option('query')}"
    if is_url and named != 1:
        raise AdclickError(f"For a database, give either {choice}. For a file, give a local path.")
    if named and not is_url:
        raise AdclickError(f"{choice} needs a database's URL, such as sqlite:///shop.db.")
    if isinstance(data, str | os.PathLike) and not is_url:
        name = checked("sheet", sheet, str | None)
        return TableFile(Path(data).expanduser(), name, encoding, decimal)
    if sheet is not None or encoding is not None:
        raise AdclickError(f"{option('sheet')} and {option('encoding')} are only for files.")
    if isinstance(data, pd.DataFrame):
        return TableFrame(data, decimal)
    if is_url:
        from adclick.ingest.formats.database import DatabaseTable

        engine = DatabaseTable(data, table, checked("query", query, str | None))
        return TableInEngine(engine, table or "The query's result", decimal)
    kind = f"{type(data).__module__}.{type(data).__name__}".removeprefix("builtins.")
    if re.fullmatch(r"pyspark\.sql\..*\.DataFrame", kind):
        from adclick.ingest.formats.spark import SparkTable

        return TableInEngine(SparkTable(data), "Spark DataFrame", decimal)
    raise AdclickError(
        f"The table must be a pandas DataFrame or a path, a database's URL or a Spark DataFrame, "
        f"not {kind}."
    )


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
