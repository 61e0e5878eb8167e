"""Reads a joblib file as plain data. Nothing that it names is imported, so none of it can run.

Each object comes back as a stand-in that has its attributes, and each array as a list.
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
from adclick.model.steps import Step, applying, in_turn, side_by_side
from adclick.model.terms.line import Line, scaler_of

Solver = Literal["lbfgs", "sgd"]


def describe_pipeline(features: Sequence[Feature], parameters: Parameters, solver: Solver) -> Step:
    """Describes a pipeline that takes the features by name, by column name, or as an array."""
    names, terms = [feature.name for feature in features], parameters.terms
    headers = {f.column: f.name for f in features if f.column not in names}
    columns = in_turn(
        applying("pandas.DataFrame"),
        applying("pandas.DataFrame.rename", columns={**dict(enumerate(names)), **headers}),
        applying("pandas.DataFrame.filter", True, items=names),
    )
    steps, weights = zip(*(term.exported() for term in terms), strict=True)
    lines = [term for term in terms if isinstance(term, Line) and term.fill is None]
    if len(lines) == len(terms):
        transformers = [("scaler", scaler_of(lines))]
    else:
        places = [list(map(names.index, term.inputs)) for term in terms]
        transformers = [
            ("inputs", side_by_side(*((f.step(), [f.name]) for f in features))),
            ("terms", side_by_side(*zip(steps, places, strict=True))),
        ]
    learned = {
        "coef_": [[weight for of_term in weights for weight in of_term]],
        "intercept_": [parameters.intercept],
    }
    if solver == "sgd":
        classifier = Step("linear_model.SGDClassifier", {"loss": "log_loss", "tol": None}, learned)
    else:
        classifier = Step("linear_model.LogisticRegression", {}, learned)
    return Step(
        "pipeline.Pipeline", parts=[("columns", columns), *transformers, ("classifier", classifier)]
    )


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
    return _Reader(file).load()


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._file = file

    def find_class(self, module: str, name: str) -> type:
        if name not in _OUR_NAMES.get(module.partition(".")[0], "").split():
            raise ForeignNameError(f"{module}.{name}")
        # Each call makes a new class, since a pickle can set attributes on what it is given.
        is_array = name in ("NumpyArrayWrapper", "_reconstruct")
        return type(name, (_Array if is_array else _StandIn,), {"_file": self._file})


class _StandIn:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _Array(list[Any]):
    _file: io.BytesIO

    def __init__(self, *arguments: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # This is NumPy's own form, which holds the objects last.
            self.extend(state[-1])
            return
        # joblib writes the content next: objects as a pickle, and numbers as padded bytes.
        code, byte_order = state["dtype"].arguments[0], state["dtype"].state[1]
        if not re.fullmatch(r"[bfiu]\d", code):
            self.extend(read_inert(self._file))
            return
        self._file.read(self._file.read(1)[0])
        dtype, shape = np.dtype(byte_order + code), state["shape"]
        content = self._file.read(math.prod(map(int, shape)) * dtype.itemsize)
        self.extend(np.frombuffer(content, dtype).reshape(shape, order=state["order"]).tolist())
