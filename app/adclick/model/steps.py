"""scikit-learn's steps as plain data, so that describing a pipeline imports nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Stage(NamedTuple):
    """A part of a Pipeline, which takes what the stage before it gives."""

    name: str
    step: "Step"


class Branch(NamedTuple):
    """A part of a ColumnTransformer, which takes some columns by their names or positions."""

    name: str
    step: "Step"
    columns: list[Any]


class Difference(NamedTuple):
    """An attribute of a fitted estimator that does not hold the described value."""

    estimator: Any
    attribute: str
    expected: Any


@dataclass(frozen=True)
class Step:
    """The description of a fitted estimator."""

    # The class's path under `sklearn`, such as "preprocessing.StandardScaler".
    kind: str
    # The keywords of its constructor.
    options: dict[str, Any] = field(default_factory=dict)
    # Attributes of the fitted step. A stored pipeline must agree with these.
    learned: dict[str, Any] = field(default_factory=dict)
    parts: Sequence[Stage | Branch] = ()

    def differences(self, fitted: Any) -> Iterator[Difference]:
        """Yields each attribute in which `fitted`, or a part of it, differs from `learned`."""
        for attribute, expected in self.learned.items():
            found = getattr(fitted, attribute, None)
            if _as_plain_data(found) != expected:
                yield Difference(fitted, attribute, expected)
        if not self.parts:
            return
        fitted_parts = fitted.transformers_ if hasattr(fitted, "transformers_") else fitted.steps
        for part, (_name, estimator, *_columns) in zip(self.parts, fitted_parts, strict=True):
            yield from part.step.differences(estimator)


def applying(function: str, *, checked: bool = False, **keywords: Any) -> Step:
    """Returns a step that calls a library's function, given by its dotted name.

    With `checked`, the keywords are part of the model, so a stored pipeline must agree with them.
    """
    options = {"func": function, "kw_args": keywords}
    learned = {"kw_args": keywords} if checked else {}
    return Step("preprocessing.FunctionTransformer", options, learned)


def in_turn(*steps: Step) -> Step:
    """Returns a Pipeline step, which runs these one after another."""
    stages = [Stage(str(number), step) for number, step in enumerate(steps)]
    return Step("pipeline.Pipeline", parts=stages)


def side_by_side(steps: Sequence[Step], columns: Sequence[list[Any]]) -> Step:
    """Returns a ColumnTransformer step, which runs each of `steps` on its own list of `columns`."""
    branches = []
    for number, step in enumerate(steps):
        branches.append(Branch(str(number), step, columns[number]))
    return Step("compose.ColumnTransformer", parts=branches)


def one_hot(codes: list[int]) -> Step:
    """Returns a step that gives each of these codes a column. Any other code gets all zeros."""
    options = {"categories": [codes], "handle_unknown": "ignore"}
    return Step("preprocessing.OneHotEncoder", options, learned={"categories_": [codes]})


def _as_plain_data(value: Any) -> Any:
    """Returns the value with lists in place of arrays, so that `==` gives one answer."""
    if isinstance(value, list):
        return [_as_plain_data(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
