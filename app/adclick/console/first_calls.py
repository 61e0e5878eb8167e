"""The calls that Watch shows to whoever connects a site. Pasted as they are, they count nothing."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from adclick.model.inputs import Feature, Numeric
from adclick.model.names import Value
from adclick.registry.card import Definition
from adclick.settings import Settings

_WORDS_FOR_AN_AD = {"ad", "advert", "banner", "creative", "headline", "offer", "variant"}


@dataclass(frozen=True)
class FirstCalls:
    address: str
    ad_column: str
    # No feature is named like an ad, so the last one stands in for it.
    is_stand_in: bool
    rank: str
    shown: str
    clicked: str


def first_calls(model: Definition, address: str) -> FirstCalls:
    """Returns commands for the service at this address, or else where its variable puts it."""
    address = address.strip().rstrip("/") or _local_address()

    def curl(route: str, body: object) -> str:
        url = shlex.quote(f"{address}/{route}")
        data = shlex.quote(json.dumps(body, ensure_ascii=False))
        return f"curl {url} -H 'Content-Type: application/json' -d {data}"

    named_ad = _ad_feature(model.features)
    ad = named_ad or model.features[-1]
    visitor = {feature.name: _usual(feature) for feature in model.features if feature is not ad}
    candidates = [{ad.name: value} for value in _two_ads(ad)]
    return FirstCalls(
        address=address,
        ad_column=ad.column,
        is_stand_in=named_ad is None,
        rank=curl("rank", {"visitor": visitor, "candidates": candidates}),
        shown=curl("feedback", {"id": "THE-ID", "clicked": False}),
        clicked=curl("feedback", {"id": "THE-ID", "clicked": True}),
    )


def _local_address() -> str:
    port = os.environ.get("ADCLICK_PORT", "")
    if not port.isdecimal():
        port = str(Settings.model_fields["port"].default)
    return f"http://127.0.0.1:{port}"


def _ad_feature(features: Sequence[Feature]) -> Feature | None:
    """Guesses by name which feature describes the ad. The page states the guess."""
    for feature in features:
        words = re.split(r"[\W_]+", feature.name.lower())
        if feature.kind == "categorical" and _WORDS_FOR_AN_AD.intersection(words):
            return feature
    return None


def _usual(feature: Feature) -> Value:
    """Returns a value that training saw. Where it saw none, no value is made up."""
    if feature.untrained:
        return None
    if isinstance(feature, Numeric):
        return feature.rounded().median
    if feature.levels:
        return feature.levels[0]
    return None if feature.accepts_null else "any"


def _two_ads(feature: Feature) -> Sequence[Value]:
    if isinstance(feature, Numeric):
        rounded = feature.rounded()
        return [rounded.median, rounded.maximum]
    return [*feature.levels, "your first ad", "your second ad"][:2]
