"""scikit-learn's steps as plain data, so that describing a pipeline imports nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Step:
    # The class's path under `sklearn`, such as "preprocessing.StandardScaler".
    kind: str
    options: dict[str, Any] = field(default_factory=dict)
    # Attributes of the fitted step. A stored pipeline must agree with these.
    learned: dict[str, Any] = field(default_factory=dict)
    # (name, step) in a Pipeline; (name, step, columns) in a ColumnTransformer.
    parts: list[tuple[Any, ...]] = field(default_factory=list)

    def differences(self, fitted: Any) -> Iterator[tuple[Any, str, Any]]:
        """Yields (object, attribute, expected value) wherever `fitted` differs from `learned`."""
        for name, value in self.learned.items():
            if _plain(getattr(fitted, name, None)) != value:
                yield fitted, name, value
        if self.parts:
            found = fitted.transformers_ if hasattr(fitted, "transformers_") else fitted.steps
            for (_, step, *_), (_, part, *_) in zip(self.parts, found, strict=True):
                yield from step.differences(part)


def applying(function: str, checked: bool = False, **keywords: Any) -> Step:
    """Returns a step that calls a library's function, given by its dotted name."""
    learned = {"kw_args": keywords} if checked else {}
    return Step(
        "preprocessing.FunctionTransformer", {"func": function, "kw_args": keywords}, learned
    )


def in_turn(*steps: Step) -> Step:
    return Step("pipeline.Pipeline", parts=[(str(n), step) for n, step in enumerate(steps)])


def side_by_side(*parts: tuple[Step, list[Any]]) -> Step:
    """Returns a ColumnTransformer step, which runs each part on its own columns."""
    named = [(str(n), step, columns) for n, (step, columns) in enumerate(parts)]
    return Step("compose.ColumnTransformer", parts=named)


def one_hot(codes: list[int]) -> Step:
    options = {"categories": [codes], "handle_unknown": "ignore"}
    return Step("preprocessing.OneHotEncoder", options, {"categories_": [codes]})


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
