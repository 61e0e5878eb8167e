"""The shapes of request bodies. Those for predictions follow the model's features."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, NotRequired

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    InstanceOf,
    TypeAdapter,
    WithJsonSchema,
    WrapValidator,
    with_config,
)
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from adclick.loop.store.choice import MOST_PLACEMENTS
from adclick.model.inputs import LARGEST_NUMBER, Categorical, Feature, Numeric
from adclick.registry.card import Definition
from adclick.settings import Settings
from adclick.text import exact, listed, quoted

LONGEST_LEVEL = 1_000
LONGEST_ID = 128
MOST_CANDIDATES = 1_000
_LONGEST_PLACEMENT = 60
_LARGEST_REVENUE = 1e15
# NFKC turns one character into at most this many.
_LARGEST_EXPANSION = 18

_Threshold = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="The prediction is 1 where the probability reaches this. "
        "By default, the service's or else the model's.",
    ),
]
_RequestId = Annotated[
    str,
    Field(
        min_length=1,
        max_length=LONGEST_ID,
        pattern=r"^[^\x00]*$",  # PostgreSQL cannot store a NUL.
        description="Your own id for this impression. When recording, it becomes the answer's id, "
        "and a retry gets the same answer and is stored once.",
    ),
]
_Worth = Annotated[float, Field(ge=0, le=LARGEST_NUMBER, description="What a click is worth.")]
_Shown = Annotated[
    bool,
    Field(
        description='When recording: true stands for the feedback "clicked": false on the choice.'
    ),
]
_VisitorId = Annotated[
    str,
    Field(
        min_length=1,
        max_length=LONGEST_ID,
        description="Your own id for the person. It keeps them in one arm of a trial, and on the "
        "same ads. Only a salted hash of it is stored.",
    ),
]
_Placement = Annotated[
    str,
    Field(
        min_length=1,
        max_length=_LONGEST_PLACEMENT,
        pattern=r"^[^\x00-\x1f]*$",
        description="Where the ads appear. Each placement is learned and reported by itself. "
        f"There may be {MOST_PLACEMENTS}.",
    ),
]
_Slots = Annotated[
    int,
    Field(
        ge=1,
        le=MOST_CANDIDATES,
        description="How many different ads to choose, for a row whose first slot is seen most.",
    ),
]
_Revenue = Annotated[
    float,
    Field(
        ge=0,
        le=_LARGEST_REVENUE,
        description="What the click earned. It implies the click, and replaces any earlier value.",
    ),
]
_PredictionId = Annotated[str, Field(max_length=LONGEST_ID, description="The prediction's id.")]
_Clicked = Annotated[bool, Field(description="false: the ad was shown. true: it was clicked.")]

_CLICK_OR_VALUE = {
    "if": {"required": ["value"]},
    "then": {"properties": {"clicked": {"const": True}}},
    "else": {"required": ["clicked"]},
}

# A request for one visitor may have these fields.
_IDS = {"request_id": NotRequired[_RequestId], "visitor_id": NotRequired[_VisitorId]}

# These stand in the examples where the training data is private.
_USUAL_NUMBERS = {"time_on_site": 35, "salary": 60_000}
# Nearly every level is one of these, which are quick to check.
_USUAL_LEVELS = (
    core_schema.str_schema(max_length=LONGEST_LEVEL // _LARGEST_EXPANSION, strict=True),
    core_schema.int_schema(gt=-(10**18), lt=10**18, strict=True),
)
_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


# The type of each field of a JSON object, by its name.
_Fields = dict[str, Any]


class FieldDescription(NamedTuple):
    """A row of the docs page's table of fields."""

    name: str
    kind: str
    meaning: str


class Schemas:
    """The shape of each call's body for one model, with an example visitor."""

    def __init__(self, card: Definition, settings: Settings) -> None:
        # Anyone can read the schema, so with an API key it must tell nothing of the training data.
        public = settings.api_key is None
        features = card.features
        self.example = {feature.name: _example(feature, public) for feature in features}
        self.names = self.example.keys()
        self.optional = {feature.name for feature in features if feature.optional}
        self.fields = [_described(feature, public) for feature in features]
        self._most_rows = settings.max_batch_rows
        self._most_candidates = min(MOST_CANDIDATES, self._most_rows)

        # By feature: the type of one cell, and that of a list of cells.
        self._cell_types: _Fields = {}
        self._column_types: _Fields = {}
        for feature, field in zip(features, self.fields, strict=True):
            cell: Any = Annotated[_value(feature), Field(description=field.meaning)]
            self._cell_types[feature.name] = cell
            self._column_types[feature.name] = _column_of(feature, cell, self._most_rows)

        # /predict and /explain
        self.visitor = self._visitor_request()
        # /predict/batch
        self.instances = self._instances_request()
        self.columns = self._columns_request()
        # This checks candidates and tensors, which may hold only some of the features.
        self.some_columns = self._some_columns()
        # /rank. The outline does not look into candidates, which are quicker to check as columns.
        ranking = self._ranking_fields()
        self.ranking = _request("RankRequest", ranking)
        any_objects = _list_of(InstanceOf[dict[str, Any]], self._most_candidates)
        self.ranking_outline = _request("Outline", ranking, candidates=any_objects)
        # /feedback
        outcome = _outcome()
        self.outcome: TypeAdapter[Any] = TypeAdapter(outcome)
        self.outcomes: TypeAdapter[Any] = TypeAdapter(_list_of(outcome, self._most_rows))

    def _visitor_request(self) -> TypeAdapter[Any]:
        # A feature that has the name of an id takes its place.
        fields = _IDS | _not_required(self._cell_types, self.optional)
        return _request("PredictionRequest", fields, threshold=NotRequired[_Threshold])

    def _instances_request(self) -> TypeAdapter[Any]:
        visitor = _object("Visitor", _not_required(self._cell_types, self.optional))
        instances = _list_of(visitor, self._most_rows)
        return _request("BatchOfInstances", self._batch_options(), instances=instances)

    def _columns_request(self) -> TypeAdapter[Any]:
        columns = _object("Columns", _not_required(self._column_types, self.optional))
        return _request("BatchOfColumns", self._batch_options(), columns=columns)

    def _batch_options(self) -> _Fields:
        request_ids = _list_of(_RequestId, self._most_rows)
        return {"threshold": NotRequired[_Threshold], "request_ids": NotRequired[request_ids]}

    def _some_columns(self) -> TypeAdapter[Any]:
        request_ids = _list_of(_RequestId, self._most_rows)
        lists = {"request_id": request_ids, **self._column_types}
        return _request("Some", _not_required(lists, lists.keys()))

    def _ranking_fields(self) -> _Fields:
        some_features = _object("SomeFeatures", _not_required(self._cell_types, self.names))
        return {
            "visitor": NotRequired[some_features],
            "candidates": _list_of(some_features, self._most_candidates),
            "values": NotRequired[_list_of(_Worth, self._most_candidates)],
            "placement": NotRequired[_Placement],
            "slots": NotRequired[_Slots],
            **_IDS,
            "shown": NotRequired[_Shown],
        }


def _outcome() -> Any:
    """Returns the type of the feedback on one prediction."""
    fields = {
        "id": _PredictionId,
        "clicked": NotRequired[_Clicked],
        "value": NotRequired[_Revenue],
    }
    return _object("Feedback", fields, rules=_CLICK_OR_VALUE)


def _request(title: str, fields: _Fields, **more: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_object(title, fields | more))


def _not_required(fields: _Fields, names: Iterable[str]) -> _Fields:
    """Returns the fields, of which those with these names may be left out."""
    return fields | {name: NotRequired[fields[name]] for name in names}


def _object(title: str, fields: _Fields, rules: dict[str, Any] | None = None) -> Any:
    """Returns an object's type. `rules` adds to its JSON schema what the route itself checks."""
    config = _STRICT | ConfigDict(json_schema_extra=rules)
    # A BaseModel would not do: a feature may have any name, and a plain dict is the fastest result.
    return with_config(config)(TypedDict(title, fields))  # type: ignore[operator]


def _list_of(item: Any, longest: int) -> Any:
    return Annotated[list[item], Field(max_length=longest, fail_fast=True)]


def _column_of(feature: Feature, cell: Any, most_rows: int) -> Any:
    column = _list_of(cell, most_rows)
    if isinstance(feature, Categorical):
        return Annotated[column, _fast_path_for_levels(most_rows)]
    return column


def _value(feature: Feature) -> Any:
    """Returns the type of one of the feature's cells."""
    value: Any
    if isinstance(feature, Numeric):
        value = Annotated[float, Field(ge=feature.lowest, le=LARGEST_NUMBER)]
        # A code for unknown may be negative where no real value is.
        codes = [code for code in feature.unknown_codes if code < feature.lowest]
        if codes:
            as_null = BeforeValidator(lambda cell: None if cell in codes else cell)
            return Annotated[value | None, as_null]
    else:
        value = _level(feature)
    return value | None if feature.accepts_null else value


def _described(feature: Feature, public: bool) -> FieldDescription:
    kind = "number" if isinstance(feature, Numeric) else "text or code"
    meaning = _as_plain_markdown(_meaning(feature, public))
    return FieldDescription(feature.name, kind, meaning)


def _meaning(feature: Feature, public: bool) -> str:
    """Returns the sentences that describe a feature on the docs page."""
    sentences = [_origin(feature)]
    if public and not feature.untrained:
        if isinstance(feature, Numeric):
            span = f"{exact(feature.minimum)} to {exact(feature.maximum)}"
            sentences.append(f"Training's values lay within {span}.")
        elif feature.levels:
            # Rare values were pooled, and are not among the levels.
            commonest = listed(feature.levels, 12)
            sentences.append(f"Commonest in training: {commonest}. Any other is accepted too.")
    if feature.optional:
        sentences.append("It is optional.")
    elif feature.accepts_null:
        sentences.append("Send null where it is unknown.")
    if isinstance(feature, Numeric):
        sentences += [f"{exact(code)} counts as null." for code in feature.unknown_codes]
    return " ".join(sentences)


def _origin(feature: Feature) -> str:
    if feature.untrained:
        return "Declared, and not yet trained on."
    column = quoted(feature.column)
    if not isinstance(feature, Numeric):
        return f"From the column {column}."
    default_unit = "minutes" if feature.name == "time_on_site" else "its units"
    return f"From the column {column}, in {feature.unit or default_unit}."


def _example(feature: Feature, public: bool) -> float | str:
    if isinstance(feature, Numeric):
        return feature.median if public else _USUAL_NUMBERS.get(feature.name, 1)
    if feature.untrained:
        return "any text"
    if public and feature.levels:
        return feature.levels[0]
    return "a level from GET /model"


def _level(feature: Categorical) -> Any:
    """Returns the type of a category's cell: text, a number or a boolean, of bounded length."""
    longest = max([LONGEST_LEVEL, *map(len, feature.levels)])

    def check_length(text: str) -> str:
        if len(unicodedata.normalize("NFKC", text)) > longest:
            raise ValueError
        return text

    long_text = core_schema.no_info_after_validator_function(
        check_length, core_schema.str_schema(max_length=longest)
    )
    long_code = core_schema.int_schema(gt=-(10**LONGEST_LEVEL), lt=10**LONGEST_LEVEL)
    boolean_as_text = core_schema.no_info_after_validator_function(str, core_schema.bool_schema())
    schema = core_schema.union_schema(
        [*_USUAL_LEVELS, long_text, long_code, core_schema.float_schema(), boolean_as_text],
        mode="left_to_right",
        custom_error_type="category_type",
        custom_error_message=f"Input should be a code, or text of up to {longest:,} characters",
    )
    kinds = [{"type": "string", "maxLength": longest}, {"type": "number"}, {"type": "boolean"}]
    return Annotated[
        str, GetPydanticSchema(lambda source, handler: schema), WithJsonSchema({"anyOf": kinds})
    ]


def _fast_path_for_levels(most_rows: int) -> WrapValidator:
    """Returns a validator that passes a column of only short texts or only codes twice as fast."""
    lists = [
        core_schema.list_schema(level, max_length=most_rows, fail_fast=True, strict=True)
        for level in _USUAL_LEVELS
    ]
    usual_column = SchemaValidator(core_schema.union_schema([*lists], mode="left_to_right"))

    def check(cells: Any, check_each_cell: Callable[[Any], Any]) -> Any:
        if usual_column.isinstance_python(cells):
            return cells
        return check_each_cell(cells)

    return WrapValidator(check)


def _as_plain_markdown(text: str) -> str:
    """Escapes Markdown. The docs page renders it, so a column's name could load an image."""
    return re.sub(r"[\\`*_\[\]<>&~|:@]|(?<=www)\.", lambda sign: f"&#{ord(sign[0])};", text)
