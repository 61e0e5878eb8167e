"""The shapes of request bodies. Those for predictions follow the model's features."""

import re
import unicodedata
from typing import Annotated, Any, NotRequired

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

from adclick.model.inputs import LARGEST_NUMBER, Categorical, Feature, Numeric
from adclick.registry.card import Definition
from adclick.settings import Settings
from adclick.text import exact, listed, quoted

LONGEST_LEVEL, LONGEST_ID, MOST_CANDIDATES = 1_000, 128, 1_000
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
_USUAL = {"time_on_site": 35, "salary": 60_000}
# Nearly every level is one of these, which are quick to check.
_USUAL_LEVELS = (
    core_schema.str_schema(max_length=LONGEST_LEVEL // _LARGEST_EXPANSION, strict=True),
    core_schema.int_schema(gt=-(10**18), lt=10**18, strict=True),
)
_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Schemas:
    """The shape of each call's body for one model, with an example visitor."""

    def __init__(self, card: Definition, settings: Settings) -> None:
        # Anyone can read the schema, so with an API key it must tell nothing of the training data.
        public = settings.api_key is None
        fields: dict[str, Any] = {}
        self.example: dict[str, Any] = {}
        # The docs page shows each field's name, type and meaning.
        self.fields: list[tuple[str, str, str]] = []
        for feature in card.features:
            meaning = _as_plain_markdown(_meaning(feature, public))
            fields[feature.name] = Annotated[_value(feature), Field(description=meaning)]
            self.example[feature.name] = _example(feature, public)
            kind = "number" if isinstance(feature, Numeric) else "text or code"
            self.fields.append((feature.name, kind, meaning))
        rows = Field(max_length=settings.max_batch_rows, fail_fast=True)
        columns = {name: _list_of(field, rows) for name, field in fields.items()}
        if_alike = _passing_alike_cells(settings.max_batch_rows)
        for feature in card.features:
            if isinstance(feature, Categorical):
                columns[feature.name] = Annotated[columns[feature.name], if_alike]
        self.optional = {feature.name for feature in card.features if feature.optional}

        def as_sent(types: dict[str, Any]) -> dict[str, Any]:
            return types | {name: NotRequired[types[name]] for name in self.optional}

        threshold, request_id = NotRequired[_Threshold], NotRequired[_RequestId]
        self.visitor = _request(
            "PredictionRequest", {"request_id": request_id, **as_sent(fields)}, threshold=threshold
        )
        options = {"threshold": threshold, "request_ids": NotRequired[_list_of(_RequestId, rows)]}
        instances = _list_of(_object("Visitor", as_sent(fields)), rows)
        self.instances = _request("BatchOfInstances", options, instances=instances)
        self.columns = _request(
            "BatchOfColumns", options, columns=_object("Columns", as_sent(columns))
        )
        # This checks candidates and tensors, which may hold only some of the features.
        lists = {"request_id": _list_of(_RequestId, rows), **columns}
        self.some_columns = _request("Some", {name: NotRequired[lists[name]] for name in lists})

        some = _object("SomeFeatures", {name: NotRequired[fields[name]] for name in fields})
        few = Field(max_length=min(MOST_CANDIDATES, settings.max_batch_rows), fail_fast=True)
        ranking = {
            "visitor": NotRequired[some],
            "candidates": _list_of(some, few),
            "values": NotRequired[_list_of(_Worth, few)],
            "request_id": request_id,
            "shown": NotRequired[_Shown],
        }
        self.ranking = _request("RankRequest", ranking)
        self.ranking_outline = _request(
            "Outline", ranking, candidates=_list_of(InstanceOf[dict[str, Any]], few)
        )
        outcome = _object(
            "Feedback",
            {
                "id": Annotated[
                    str, Field(max_length=LONGEST_ID, description="The prediction's id.")
                ],
                "clicked": Annotated[
                    bool, Field(description="false: the ad was shown. true: it was clicked.")
                ],
            },
        )
        self.outcome: TypeAdapter[Any] = TypeAdapter(outcome)
        self.outcomes: TypeAdapter[Any] = TypeAdapter(_list_of(outcome, rows))


def _request(title: str, fields: dict[str, Any], **more: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_object(title, fields | more))


def _object(title: str, fields: dict[str, Any]) -> Any:
    # A BaseModel would not do: a feature may have any name, and a plain dict is the fastest result.
    return with_config(_STRICT)(TypedDict(title, fields))  # type: ignore[operator]


def _list_of(item: Any, limits: Any) -> Any:
    return Annotated[list[item], limits]


def _value(feature: Feature) -> Any:
    value: Any
    if isinstance(feature, Numeric):
        value = Annotated[float, Field(ge=feature.lowest, le=LARGEST_NUMBER)]
        # A code for unknown may be negative where no real value is.
        if codes := [code for code in feature.unknown_codes if code < feature.lowest]:
            as_null = BeforeValidator(lambda cell: None if cell in codes else cell)
            return Annotated[value | None, as_null]
    else:
        value = _level(feature)
    return value | None if feature.accepts_null else value


def _meaning(feature: Feature, public: bool) -> str:
    gaps = " Send null where it is unknown." if feature.accepts_null else ""
    gaps = " It is optional." if feature.optional else gaps
    if isinstance(feature, Numeric):
        gaps += "".join(f" {exact(code)} counts as null." for code in feature.unknown_codes)
    if feature.untrained:
        return f"Declared, and not yet trained on.{gaps}"
    meaning, seen = f"From the column {quoted(feature.column)}", ""
    if isinstance(feature, Numeric):
        unit = feature.unit or ("minutes" if feature.name == "time_on_site" else "its units")
        meaning += f", in {unit}"
        seen = (
            f" Training's values lay within {exact(feature.minimum)} to {exact(feature.maximum)}."
        )
    elif feature.levels:
        # Rare values were pooled, and are not among the levels.
        seen = f" Commonest in training: {listed(feature.levels, 12)}. Any other is accepted too."
    return f"{meaning}.{seen if public else ''}{gaps}"


def _example(feature: Feature, public: bool) -> float | str:
    if isinstance(feature, Numeric):
        return feature.median if public else _USUAL.get(feature.name, 1)
    if feature.untrained:
        return "any text"
    return feature.levels[0] if public and feature.levels else "a level from GET /model"


def _level(feature: Categorical) -> Any:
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


def _passing_alike_cells(most_rows: int) -> WrapValidator:
    """Returns a validator that passes a column of only short texts or only codes twice as fast."""
    limits: dict[str, Any] = {"max_length": most_rows, "fail_fast": True, "strict": True}
    lists = [core_schema.list_schema(level, **limits) for level in _USUAL_LEVELS]
    alike = SchemaValidator(core_schema.union_schema([*lists], mode="left_to_right"))
    return WrapValidator(
        lambda cells, check: cells if alike.isinstance_python(cells) else check(cells)
    )


def _as_plain_markdown(text: str) -> str:
    """Escapes Markdown. The docs page renders it, so a column's name could load an image."""
    return re.sub(r"[\\`*_\[\]<>&~|:@]|(?<=www)\.", lambda sign: f"&#{ord(sign[0])};", text)
