"""What was learned, as bytes: a NumPy archive, in which some entries are JSON. Nothing is pickled.

An entry's name is a path, such as "0/clicks/free1/weights": the placement's number, the policy for
its clicks or for its orders, and the part of that policy.

The filters' assumptions, the hashes and the buckets of delay are all part of the format.
"""

import io
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict

from adclick.errors import AdclickError
from adclick.loop.policy import stored_format_3
from adclick.loop.policy.banks import Banks, VersionBank
from adclick.loop.policy.delays import Delays
from adclick.loop.policy.filters import Filters
from adclick.loop.policy.hashing import Feature, Features, Input, Ranges
from adclick.loop.policy.placements import Name, Placement
from adclick.loop.policy.policy import Knowledge
from adclick.loop.policy.rows import Base, Encoder, Rows
from adclick.loop.policy.waiting import OpenRows, Suspects
from adclick.loop.policy.worth import OrderRates, Worth
from adclick.registry.card import Definition

_FORMAT = 4

Arrays = Mapping[str, Any]


class _Entry(BaseModel):
    # A time may be minus infinity, which stands for the beginning.
    model_config = ConfigDict(ser_json_inf_nan="strings")


class _Base(_Entry):
    model: Definition
    since: float


class _Version(_Entry):
    model: str
    features: Features
    head_start: float
    lead: float


class _RowNames(_Entry):
    inputs: list[Input]
    models: list[str]


class _Facts(_Entry):
    """All of a policy's knowledge that is not an array."""

    impressions: int
    clicks: int
    until: float
    settled_until: float
    bases: dict[str, _Base]
    ranges: dict[str, Ranges]
    declared_at: list[tuple[Feature, float]]
    free_base: str
    free: list[Features]
    versions: list[_Version]
    open_rows: _RowNames
    held_rows: _RowNames


class _Placement(_Entry):
    name: Name
    impressions: dict[int, int]
    # None until the first order.
    orders_since: float | None


class _Contents(_Entry):
    format: int = _FORMAT
    placements: list[_Placement]


def as_bytes(placements: Mapping[Name, Placement]) -> bytes:
    arrays: dict[str, Any] = {}
    contents = _Contents(placements=[])
    for number, (name, placement) in enumerate(placements.items()):
        worth = placement.worth
        rates = worth.order_rates
        own = {"early_clicks": worth.early_clicks, "amounts": worth.amounts}
        own |= _into_folder("clicks", _knowledge_as_arrays(placement.clicks))
        if rates:
            own |= _into_folder("orders", _knowledge_as_arrays(rates.policy.knowledge))
        arrays |= _into_folder(str(number), own)
        since = rates.since if rates else None
        entry = _Placement(name=name, impressions=placement.impressions, orders_since=since)
        contents.placements.append(entry)
    file = io.BytesIO()
    np.savez(file, facts=_as_array(contents), **arrays)
    return file.getvalue()


def from_bytes(content: bytes, until: float) -> dict[Name, Placement]:
    """Reads what was learned from the feedback up to that time."""
    with np.load(io.BytesIO(content)) as archive:
        arrays = dict(archive)
    written = orjson.loads(arrays["facts"].tobytes())
    if "format" not in written:  # Format 3 did not state its number.
        return {None: Placement(stored_format_3.knowledge(written, arrays, until))}
    if written["format"] > _FORMAT:
        raise AdclickError(
            "What /rank has learned was stored by a newer adclick. Upgrade this one to go on."
        )
    placements = {}
    for number, entry in enumerate(_Contents.model_validate(written).placements):
        own = _from_folder(str(number), arrays)
        worth = Worth(early_clicks=own["early_clicks"], amounts=own["amounts"])
        if entry.orders_since is not None:
            orders = _knowledge(_from_folder("orders", own))
            worth.order_rates = OrderRates(orders, entry.orders_since)
        clicks = _knowledge(_from_folder("clicks", own))
        placements[entry.name] = Placement(clicks, worth, Counter(entry.impressions))
    return placements


def _knowledge_as_arrays(known: Knowledge) -> Arrays:
    encoder = known.encoder
    banks = known.banks
    facts = _Facts(
        impressions=known.impressions,
        clicks=known.clicks,
        until=known.until,
        settled_until=known.open_rows.settled_until,
        bases={name: _Base(model=b.model, since=b.since) for name, b in encoder.bases.items()},
        ranges=encoder.ranges,
        declared_at=list(encoder.declared_at.items()),
        free_base=banks.base,
        free=list(banks.free),
        versions=[_Version.model_validate(bank, from_attributes=True) for bank in banks.versions],
        open_rows=_names_of(known.open_rows.rows),
        held_rows=_names_of(known.suspects.held),
    )
    # Nearly all segments have no run, so only the others are stored.
    running = np.flatnonzero(known.suspects.runs)
    arrays: dict[str, Any] = {
        "facts": _as_array(facts),
        "delays": known.open_rows.delays.clicks,
        "running": running,
        "runs": known.suspects.runs[running],
    }
    arrays |= _into_folder("open", _arrays_of(known.open_rows.rows))
    arrays |= _into_folder("held", _arrays_of(known.suspects.held))
    for number, filters in enumerate(banks.free.values()):
        arrays |= _into_folder(f"free{number}", filters.as_arrays())
    for number, bank in enumerate(banks.versions):
        arrays |= _into_folder(f"version{number}", bank.filters.as_arrays())
    return arrays


def _knowledge(arrays: Arrays) -> Knowledge:
    facts = _Facts.model_validate_json(arrays["facts"].tobytes())
    encoder = Encoder(
        bases={name: Base(base.model, base.since) for name, base in facts.bases.items()},
        ranges=facts.ranges,
        declared_at=dict(facts.declared_at),
    )
    suspects = Suspects(held=_rows(facts.held_rows, _from_folder("held", arrays)))
    suspects.runs[arrays["running"]] = arrays["runs"]
    open_rows = OpenRows(
        Delays(arrays["delays"]),
        _rows(facts.open_rows, _from_folder("open", arrays)),
        facts.settled_until,
    )
    free = {}
    for number, features in enumerate(facts.free):
        free[features] = Filters.from_arrays(_from_folder(f"free{number}", arrays))
    versions = []
    for number, version in enumerate(facts.versions):
        filters = Filters.from_arrays(_from_folder(f"version{number}", arrays))
        versions.append(VersionBank(**dict(version), filters=filters))
    banks = Banks(facts.free_base, free, versions)
    return Knowledge(
        encoder, suspects, open_rows, banks, facts.impressions, facts.clicks, facts.until
    )


def _as_array(entry: _Entry) -> Any:
    return np.frombuffer(entry.model_dump_json().encode(), np.uint8)


def _names_of(rows: Rows) -> _RowNames:
    return _RowNames(inputs=list(rows.cells), models=list(rows.offsets))


def _arrays_of(rows: Rows) -> Arrays:
    return {
        "reports": rows.reports,
        "cells": np.array(list(rows.cells.values())),
        "offsets": np.array(list(rows.offsets.values())),
    }


def _rows(names: _RowNames, arrays: Arrays) -> Rows:
    cells = dict(zip(names.inputs, arrays["cells"], strict=True))
    offsets = dict(zip(names.models, arrays["offsets"], strict=True))
    return Rows(arrays["reports"], cells, offsets)


def _into_folder(folder: str, arrays: Arrays) -> dict[str, Any]:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def _from_folder(folder: str, arrays: Arrays) -> Arrays:
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
