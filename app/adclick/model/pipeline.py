"""A description of a model's scikit-learn pipeline, for building one or checking a stored one."""

from collections.abc import Sequence
from typing import Literal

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
