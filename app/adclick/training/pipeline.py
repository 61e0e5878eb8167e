"""A model as a scikit-learn pipeline, which loads and scores without adclick."""

import io
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import joblib
import numpy as np
import pandas as pd

from adclick.model.inputs import Feature
from adclick.model.scorer import Parameters
from adclick.model.steps import Step
from adclick.registry.pipeline import Solver, describe_pipeline


def pipeline_file(features: Sequence[Feature], parameters: Parameters, solver: Solver) -> bytes:
    description = describe_pipeline(features, parameters, solver)
    # Two made-up rows give each step the private state of a fitted one. Then it gets its weights.
    two_rows = pd.DataFrame({feature.name: [0, 1] for feature in features})
    pipeline = _built(description).fit(two_rows, [0, 1])
    for step, name, value in description.differences(pipeline):
        setattr(step, name, np.array(value, dtype=float))
    file = io.BytesIO()
    joblib.dump(pipeline, file)
    return file.getvalue()


def _built(step: Step) -> Any:
    """Returns the unfitted scikit-learn estimator that a step describes."""
    parts = [(name, _built(part), *columns) for name, part, *columns in step.parts]
    options = dict(step.options)
    if "func" in options:
        options["func"] = resolve_name(options["func"])
    kind = resolve_name(f"sklearn.{step.kind}")
    return kind(parts, **options) if parts else kind(**options)
