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
        most_rows = settings.max_batch_rows
        self.example = {feature.name: _example(feature, public) for feature in card.features}
        self.names = self.example.keys()
        self.optional = {feature.name for feature in card.features if feature.optional}

        self.fields: list[FieldDescription] = []
        cells: _Fields = {}
        columns: _Fields = {}
        for feature in card.features:
            kind = "number" if isinstance(feature, Numeric) else "text or code"
            meaning = _as_plain_markdown(_meaning(feature, public))
            self.fields.append(FieldDescription(feature.name, kind, meaning))
            cell: Any = Annotated[_value(feature), Field(description=meaning)]
            cells[feature.name] = cell
            columns[feature.name] = _column_of(feature, cell, most_rows)

        # /predict and /explain
        visitor = _not_required(cells, self.optional)
        ids = {"request_id": NotRequired[_RequestId], "visitor_id": NotRequired[_VisitorId]}
        threshold = NotRequired[_Threshold]
        self.visitor = _request("PredictionRequest", ids | visitor, threshold=threshold)

        # /predict/batch
        request_ids = _list_of(_RequestId, most_rows)
        options = {"threshold": threshold, "request_ids": NotRequired[request_ids]}
        as_instances = _list_of(_object("Visitor", visitor), most_rows)
        as_columns = _object("Columns", _not_required(columns, self.optional))
        self.instances = _request("BatchOfInstances", options, instances=as_instances)
        self.columns = _request("BatchOfColumns", options, columns=as_columns)

        # This checks candidates and tensors, which may hold only some of the features.
        lists = {"request_id": request_ids, **columns}
        self.some_columns = _request("Some", _not_required(lists, lists.keys()))

        # /rank
        some_features = _object("SomeFeatures", _not_required(cells, self.names))
        most_candidates = min(MOST_CANDIDATES, most_rows)
        ranking = {
            "visitor": NotRequired[some_features],
            "candidates": _list_of(some_features, most_candidates),
            "values": NotRequired[_list_of(_Worth, most_candidates)],
            "placement": NotRequired[_Placement],
            "slots": NotRequired[_Slots],
            **ids,
            "shown": NotRequired[_Shown],
        }
        self.ranking = _request("RankRequest", ranking)
        # The outline does not look into the candidates, which are quicker to check as columns.
        any_objects = _list_of(InstanceOf[dict[str, Any]], most_candidates)
        self.ranking_outline = _request("Outline", ranking, candidates=any_objects)

        # /feedback
        results = {"clicked": NotRequired[_Clicked], "value": NotRequired[_Revenue]}
        outcome = _object("Feedback", {"id": _PredictionId, **results}, rules=_CLICK_OR_VALUE)
        self.outcome: TypeAdapter[Any] = TypeAdapter(outcome)
        self.outcomes: TypeAdapter[Any] = TypeAdapter(_list_of(outcome, most_rows))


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

    schema = core_schema.union_schema(
        [
            *_USUAL_LEVELS,
            core_schema.no_info_after_validator_function(
                check_length, core_schema.str_schema(max_length=longest)
            ),
            core_schema.int_schema(gt=-(10**LONGEST_LEVEL), lt=10**LONGEST_LEVEL),
            core_schema.float_schema(),
            core_schema.no_info_after_validator_function(str, core_schema.bool_schema()),
        ],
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
