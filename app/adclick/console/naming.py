"""How the pages name a version, its features and its ads, and what tells versions apart."""

from collections.abc import Mapping, Sequence

from adclick.model.names import EMPTY_LEVEL, Value
from adclick.registry.card import Card, Definition
from adclick.text import figure, percent, quoted, shortened

_KINDS = {"numeric": "a number", "categorical": "a category"}


def version_name(model: Definition) -> str:
    """Returns a name such as `v2 (leads.csv, predicts Clicked)`."""
    return f"{model.version} ({shortened(source(model), 40)}, predicts {outcome(model)})"


def source(model: Definition) -> str:
    if not isinstance(model, Card):
        return "blank"
    if model.is_generated:
        return "generated data"
    if model.training.builds_on:
        return f"{model.training.builds_on} and recorded feedback"
    return model.data.name


def outcome(model: Definition) -> str:
    column = shortened(model.target.column, 40)
    positive = model.target.positive
    return column if positive is None else f"{column} = {shortened(positive, 20)}"


def column_of(model: Definition, name: str) -> str:
    """Returns the column by which the person knows a feature, or else the name as it is."""
    for feature in model.features:
        if feature.name == name:
            return feature.column
    return name


def ad_name(model: Definition, candidate: Mapping[str, Value]) -> str:
    """Names an ad by its values. A number or a very short code gets its column's name too."""
    parts = []
    for name, value in candidate.items():
        speaks_for_itself = isinstance(value, str) and len(value) > 2
        shown = EMPTY_LEVEL if value is None else value
        parts.append(str(shown) if speaks_for_itself else f"{column_of(model, name)} {shown}")
    return ", ".join(parts)


def choices(card: Card) -> dict[str, str]:
    """Returns, by their headings, the choices of a run other than its file and columns."""
    training = card.training
    found = {"Threshold": percent(card.threshold), "Tested on": _tested_on(card)}
    if training.impressions_column:
        found["Out of"] = training.impressions_column
    if training.group_column:
        found["Kept together by"] = training.group_column
    if card.rows.skipped:
        found["Rows skipped"] = f"{card.rows.skipped:,}"
    if card.costs:
        found["Click value"] = figure(card.costs.click_value)
        found["Impression cost"] = figure(card.costs.impression_cost)
    if training.is_plain:
        found["Effects"] = "Straight lines only"
    return found


def _tested_on(card: Card) -> str:
    if card.training.builds_on:
        return "The latest feedback"
    if card.training.time_column:
        return f"The latest rows, by {card.training.time_column}"
    seed = f", seed {card.training.seed}" if card.training.seed else ""
    return f"{card.rows.test:,} random rows{seed}"


def contrast(model: Definition, older: Sequence[Definition]) -> str | None:
    """Says how a version differs from the closest of the `older` ones, which are oldest first.

    That is the last one with its weights, or else with its file's name, or else the last of all.
    """
    cards = [other for other in older if isinstance(other, Card)]
    if not (isinstance(model, Card) and cards):
        return None
    with_its_weights = [card for card in cards if card.parameters == model.parameters]
    if model.training.builds_on and not with_its_weights:
        return None  # Its source says what it builds on.
    of_its_file = [card for card in cards if card.data.name == model.data.name]
    closest = with_its_weights or of_its_file or cards
    other = closest[-1]
    differences = _differences(model, other)
    if differences:
        return f"Unlike {other.version}, it {'; '.join(differences)}."
    if model.parameters == other.parameters:
        return f"It is the same model as {other.version}."
    return f"It has the file and columns of {other.version}, but was read or fitted in another way."


def _differences(new: Card, old: Card) -> list[str]:
    """Returns phrases that can follow "it"."""
    # Other data moves the threshold and the counts too, which says nothing more.
    in_data = _differences_in_source(new, old) + _differences_in_features(new, old)
    return in_data or _differences_in_choices(new, old)


def _differences_in_source(new: Card, old: Card) -> list[str]:
    found = []
    if new.data.name != old.data.name:
        found.append("comes from another file")
    elif new.data.sha256 != old.data.sha256:
        found.append("comes from a file with other contents")
    if outcome(new) != outcome(old):
        found.append(f"predicts {outcome(new)}")
    return found


def _differences_in_features(new: Card, old: Card) -> list[str]:
    found = []
    new_kinds = {feature.column: feature.kind for feature in new.features}
    old_kinds = {feature.column: feature.kind for feature in old.features}
    if new_kinds.keys().isdisjoint(old_kinds):
        return ["uses only other columns"]
    added = [column for column in new_kinds if column not in old_kinds]
    dropped = [column for column in old_kinds if column not in new_kinds]
    if added:
        found.append(f"uses {', '.join(map(quoted, added))}")
    if dropped:
        found.append(f"leaves out {', '.join(map(quoted, dropped))}")
    for column, kind in new_kinds.items():
        if column in old_kinds and old_kinds[column] != kind:
            found.append(f"takes {quoted(column)} as {_KINDS[kind]}")
    return found


def _differences_in_choices(new: Card, old: Card) -> list[str]:
    found = []
    new_choices = choices(new)
    old_choices = choices(old)
    for heading in new_choices | old_choices:
        if new_choices.get(heading) != old_choices.get(heading):
            found.append(f"has “{heading}”: {new_choices.get(heading, 'none')}")
    return found
