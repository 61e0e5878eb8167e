"""A version's pipeline.joblib: what it must hold, and reading it without running it.

Training builds the pipeline from `describe_pipeline`, and loading checks the stored one against
that description. `read_inert` imports nothing that the file names, so none of it can run.
"""

import io
import math
import pickle
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from adclick.model.inputs import Feature
from adclick.model.scorer import Parameters
from adclick.model.steps import Stage, Step, applying, in_turn, side_by_side
from adclick.model.terms import AnyTerm
from adclick.model.terms.line import Line, scaler_of

Solver = Literal["lbfgs", "sgd"]


def describe_pipeline(features: Sequence[Feature], parameters: Parameters, solver: Solver) -> Step:
    """Describes a pipeline that takes the features by name, by column name, or as an array."""
    term_steps = []
    coefficients = []
    for term in parameters.terms:
        exported = term.exported()
        term_steps.append(exported.step)
        coefficients += exported.weights
    stages = [
        Stage("columns", _column_selector(features)),
        *_transformers(features, parameters.terms, term_steps),
        Stage("classifier", _classifier(coefficients, parameters.intercept, solver)),
    ]
    return Step("pipeline.Pipeline", parts=stages)


def _column_selector(features: Sequence[Feature]) -> Step:
    """Describes the step that gives a frame of the features alone, in order and by their names."""
    names = [feature.name for feature in features]
    # An array's columns are known by their positions, and a table's by their headers.
    renaming: dict[int | str, str] = dict(enumerate(names))
    for feature in features:
        if feature.column not in names:
            renaming[feature.column] = feature.name
    return in_turn(
        applying("pandas.DataFrame"),
        applying("pandas.DataFrame.rename", columns=renaming),
        applying("pandas.DataFrame.filter", checked=True, items=names),
    )


def _transformers(
    features: Sequence[Feature], terms: Sequence[AnyTerm], term_steps: Sequence[Step]
) -> list[Stage]:
    """Describes the stages before the classifier. Lines with no empty cells need only a scaler."""
    lines = [term for term in terms if isinstance(term, Line) and term.fill is None]
    if len(lines) == len(terms):
        return [Stage("scaler", scaler_of(lines))]
    names = [feature.name for feature in features]
    input_steps = [feature.step() for feature in features]
    input_columns = [[name] for name in names]
    term_columns = []
    for term in terms:
        term_columns.append([names.index(name) for name in term.inputs])
    return [
        Stage("inputs", side_by_side(input_steps, input_columns)),
        Stage("terms", side_by_side(term_steps, term_columns)),
    ]


def _classifier(coefficients: list[float], intercept: float, solver: Solver) -> Step:
    learned = {"coef_": [coefficients], "intercept_": [intercept]}
    if solver == "sgd":
        options = {"loss": "log_loss", "tol": None}
        return Step("linear_model.SGDClassifier", options, learned)
    return Step("linear_model.LogisticRegression", learned=learned)


# The names that a pipeline may hold, by package. scikit-learn's are given without their modules,
# which move between releases.
_OUR_NAMES = {
    "sklearn": "ColumnTransformer CyHalfBinomialLoss FunctionTransformer LogisticRegression "
    "MinMaxScaler MissingIndicator OneHotEncoder OrdinalEncoder Pipeline SGDClassifier "
    "SimpleImputer StandardScaler",
    # scikit-learn 1.8 compiles the loss of an SGDClassifier under a module name with no package.
    "_loss": "CyHalfBinomialLoss",
    "numpy": "_reconstruct asarray digitize dot dtype float64 interp isnan nan_to_num "
    "ndarray scalar",
    "pandas": "DataFrame DataFrame.map DataFrame.rename NDFrame.astype NDFrame.fillna "
    "NDFrame.filter NDFrame.replace",
    "builtins": "float object slice str",
    "joblib": "NumpyArrayWrapper",
    "functools": "partial",
    "string": "capwords",
    "unicodedata": "normalize",
}


class ForeignNameError(Exception):
    """The file asks for a class or a function that no pipeline of ours holds."""


def read_inert(file: io.BytesIO) -> Any:
    """Reads a joblib file as plain data.

    Each object comes back as a stand-in that has its attributes, and each array as a list.
    """
    return _Reader(file).load()


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._file = file

    def find_class(self, module: str, name: str) -> type:
        package, _, _ = module.partition(".")
        allowed = _OUR_NAMES.get(package, "").split()
        if name not in allowed:
            raise ForeignNameError(f"{module}.{name}")
        is_array = name in ("NumpyArrayWrapper", "_reconstruct")
        base = _Array if is_array else _StandIn
        # Each call makes a new class, since a pickle can set attributes on what it is given.
        return type(name, (base,), {"_file": self._file})


class _StandIn:
    """An object that only keeps what the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        attributes = state if isinstance(state, dict) else {"state": state}
        vars(self).update(attributes)


class _Array(list[Any]):
    """A NumPy array's content, as nested lists."""

    _file: io.BytesIO

    def __init__(self, *arguments: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # This is NumPy's own form, which holds the objects last.
            self.extend(state[-1])
            return
        # joblib writes the content next: objects as a pickle, and numbers as padded bytes.
        type_code = state["dtype"].arguments[0]
        byte_order = state["dtype"].state[1]
        holds_numbers = re.fullmatch(r"[bfiu]\d", type_code)
        if holds_numbers:
            dtype = np.dtype(byte_order + type_code)
            self.extend(self._read_numbers(dtype, state["shape"], state["order"]))
        else:
            self.extend(read_inert(self._file))

    def _read_numbers(self, dtype: np.dtype[Any], shape: Any, order: Any) -> Any:
        padding_bytes = self._file.read(1)[0]
        self._file.read(padding_bytes)
        count = math.prod(map(int, shape))
        content = self._file.read(count * dtype.itemsize)
        numbers = np.frombuffer(content, dtype)
        return numbers.reshape(shape, order=order).tolist()
