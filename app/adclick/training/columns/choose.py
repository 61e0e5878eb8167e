"""Choosing the features, where the user names none and the table lacks the default pair."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import (
    DEFAULT_FEATURES,
    RESERVED_NAMES,
    FeatureSpec,
    Kind,
    Target,
    as_options,
)
from adclick.model.names import snake_case
from adclick.options import TrainingOptions
from adclick.tables.blocks import Block, Faults, Source
from adclick.tables.columns.known_names import is_spend
from adclick.tables.columns.numbers import decide_decimal
from adclick.tables.columns.outcome import OutcomeColumn, read_counts
from adclick.tables.formats.engine import Engine, Fetched
from adclick.tables.header import Wanted, exported_places, find_columns, header_without_copies
from adclick.tables.preview import Preview
from adclick.tables.sampling import Budget
from adclick.tables.source import Table
from adclick.tables.totals import without_double_counts
from adclick.text import listed, quoted, unused_name
from adclick.training.columns.kinds import MEASURES, Usable, judge, kind_of_numbers, repeats
from adclick.training.columns.leaks import find_leaks
from adclick.training.recipe import target_of

_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 2_000_000
_KINDS = {"numeric": "numbers", "categorical": "categories"}
_BESIDE_THE_PAIR = "usable, but time on site and salary are the default pair"


@dataclass(frozen=True)
class Choice:
    features: list[FeatureSpec]
    # What was taken and what was left, for the card.
    notes: list[str]
    how_to_change: str


@dataclass(frozen=True)
class _Sample:
    """Some rows of a table, with each one's clicks, and its impressions if the table has them."""

    blocks: list[Block]
    clicks: Floats
    impressions: Floats | None

    def where(self, rows: Bools) -> "_Sample":
        ends = np.cumsum([len(block.lines) for block in self.blocks])
        by_block = zip(self.blocks, np.split(rows, ends[:-1]), strict=True)
        return _Sample(
            blocks=[block.where(kept) for block, kept in by_block if kept.any()],
            clicks=self.clicks[rows],
            impressions=None if self.impressions is None else self.impressions[rows],
        )


def choose_columns(table: Table, options: TrainingOptions) -> Choice:
    """Takes every usable column as a feature, and says why it leaves the others."""
    judged = judge_columns(table, options)
    features: list[FeatureSpec] = []
    left_by_reason = defaultdict(list)
    for column, found in judged.items():
        if isinstance(found, str):
            left_by_reason[found].append(column)
        else:
            name = feature_name(column, [feature.name for feature in features])
            features.append(FeatureSpec(name=name, column=column, kind=found.kind))
    left = "; ".join(f"{listed(columns, 8)} ({why})" for why, columns in left_by_reason.items())
    if not features:
        details = f": {left}" if left else ""
        raise DataError(
            f"No column is left to learn from{details}.\n"
            f"Name some with {option('features')} and {option('categorical')}."
        )
    # Numbers come first, as they do when the options name the features.
    features.sort(key=lambda feature: feature.kind != "numeric")

    notes = [_on_taken(features)]
    if left:
        notes.append(f"Left out {left}.")
    if options.impressions:
        notes += _on_single_rows(features, judged)
    how_to_change = (
        f"Leave out more with {option('exclude')}. "
        f"The same choice, spelled out: {as_options(features)}"
    )
    return Choice(features, notes, how_to_change)


def judge_columns(table: Table, options: TrainingOptions) -> dict[str, Usable | str]:
    """Judges each column that the options give no role: it is usable, or gets a reason why not."""
    target = target_of(options)
    roles = [options.impressions, options.spend, options.time_column, options.group]
    wanted = [Wanted(target.column)]
    wanted += [Wanted(column) for column in roles if column]
    excluded = [Wanted(column) for column in options.exclude or ()]
    source = table.open(wanted)
    header = [name.strip() for name in header_without_copies(source)]
    advice = f"The outcome's column is named with {option('target')}."
    places = find_columns(header, wanted + excluded, advice)

    # The outcome comes first, and then the impressions.
    impressions_place = places[1] if options.impressions else None
    sample = _sample_of(table, source, target, places[0], impressions_place)
    judged = _judged(header, sample.blocks, places, sample.impressions)
    return _sifted(judged, sample.clicks, sample.impressions)


def _sample_of(
    table: Table, source: Source, target: Target, target_place: int, impressions_place: int | None
) -> _Sample:
    """Returns random rows of the table, which is open as `source`, with their outcomes."""
    count_places = [] if impressions_place is None else [target_place, impressions_place]
    decimal = table.decimal or decide_decimal(source, count_places, count_places)
    if isinstance(source, Engine):
        every_column = range(len(source.header))
        source = Fetched(source, every_column, None, Budget(_sample_rows(source)))
    source = without_double_counts(source, count_places, decimal)
    blocks = _random_rows(source)
    if not blocks:
        raise DataError(f"{table.name} has a header but no rows.")
    if impressions_place is None:
        return _sample_of_visitors(source, blocks, target_place, target)
    return _sample_of_counts(blocks, target_place, impressions_place, decimal)


def feature_name(column: str, taken: Sequence[str]) -> str:
    """Returns the name that callers will use for a column, avoiding those that are `taken`."""
    return unused_name(snake_case(column) or "feature", [*RESERVED_NAMES, *taken])


def _sample_rows(source: Source) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(source.header))


def _random_rows(source: Source) -> list[Block]:
    """Returns random rows from all over the table, since it may be sorted."""
    generator = np.random.default_rng(0)
    chance = 0.0
    blocks = []
    for block in source.blocks(range(len(source.header))):
        if not chance:  # The first block shows about how many rows there are.
            chance = _sample_rows(source) * block.share_read / len(block.lines)
        is_data = ~np.isin(block.lines, [*block.totals, *block.misshapen])
        drawn = is_data & (generator.random(len(is_data)) < chance)
        if drawn.any():
            blocks.append(block.where(drawn))
    return blocks


def _sample_of_visitors(source: Source, blocks: list[Block], place: int, target: Target) -> _Sample:
    """Returns the rows that have an outcome. Where none has, the full read will say why."""
    column = OutcomeColumn(target, place, source.header, Faults(source.locate))
    for block in blocks:
        column.add(block)
    lines = np.concatenate([block.lines for block in blocks])
    outcomes = column.read(lines, notes=[])
    sample = _Sample(blocks, outcomes.clicked.astype(float), impressions=None)
    return sample.where(outcomes.labelled) if outcomes.labelled.any() else sample


def _sample_of_counts(
    blocks: list[Block], clicks_place: int, impressions_place: int, decimal: str
) -> _Sample:
    """Returns the rows that have impressions. Where none has, the full read will say why."""
    clicks = _counts(blocks, clicks_place, decimal)
    impressions = _counts(blocks, impressions_place, decimal)
    clicks = np.minimum(clicks, impressions)
    was_shown = impressions > 0
    if not was_shown.any():
        return _Sample(blocks, clicks, impressions=None)
    return _Sample(blocks, clicks, impressions).where(was_shown)


def _counts(sample: Sequence[Block], place: int, decimal: str) -> Floats:
    """Returns the sample's counts, with 0 for a blank or a fault. The full read reports faults."""
    counts = np.concatenate([read_counts(block, place, "", decimal) for block in sample])
    return np.where(np.isnan(counts), 0, counts)


def _judged(
    header: list[str], sample: Sequence[Block], skipped: Sequence[int], impressions: Floats | None
) -> dict[str, Usable | str]:
    """Judges each column by its own name and cells: it is usable, or gets a reason why not."""
    judged: dict[str, Usable | str] = {}
    exported = exported_places(header)
    occurrences = Counter(header)
    for place, column in enumerate(header):
        if place in skipped or not column:
            continue
        if place in exported:
            judged[column] = "added by export"
        elif occurrences[column] > 1:
            judged[column] = "a name that several columns have"
        else:
            judged[column] = judge(column, [block.columns[place] for block in sample], impressions)
    return judged


def _sifted(
    judged: Mapping[str, Usable | str], clicks: Floats, impressions: Floats | None
) -> dict[str, Usable | str]:
    """Returns the judged columns, with a reason in place of each leak, measure and repeat."""
    usable = {column: found for column, found in judged.items() if isinstance(found, Usable)}
    values = {column: found.values for column, found in usable.items()}
    leaks = find_leaks(values, clicks, impressions)
    reasons = {}
    kept = {}
    for column, found in usable.items():
        kind: Kind | None = found.kind
        if kind == "numeric":
            kind = kind_of_numbers(column, found.values, clicks, impressions)
        if kind is None:
            reasons[column] = MEASURES
        elif column in leaks:
            reasons[column] = f"gives the outcome away: it {leaks[column]}"
        else:
            kept[column] = replace(found, kind=kind)
    for column, original in repeats(kept).items():
        reasons[column] = f"the same as {quoted(original)}"
    return {**judged, **kept, **reasons}


def _on_single_rows(features: list[FeatureSpec], judged: Mapping[str, Usable | str]) -> list[str]:
    """Returns a note for each category with one row a level, as its test makes a model look bad."""
    notes = []
    for feature in features:
        found = judged[feature.column]
        if isinstance(found, Usable) and found.kind == "categorical" and found.levels.is_unique:
            notes.append(
                f"Each {quoted(feature.column)} has one row, so the test shows only how well a new "
                "one is predicted. The saved model has learned them all: to rank them, predict on "
                "this table."
            )
    return notes


def _on_taken(features: list[FeatureSpec]) -> str:
    phrases = []
    for kind, word in _KINDS.items():
        columns = [feature.column for feature in features if feature.kind == kind]
        if columns:
            phrases.append(f"{listed(columns, 8)} as {word}")
    return f"Took {'; '.join(phrases)}."


@dataclass(frozen=True)
class Proposal:
    """The columns that training would take and leave, for a person to see and change first."""

    # Each column that has no other role: its kind as a feature, or None where it is left out.
    kinds: dict[str, Kind | None] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # The names of the default features, by their columns.
    names: dict[str, str] = field(default_factory=dict)
    # The column that would be found as the spend, by its name.
    spend: str | None = None

    def keywords(self, kinds: Mapping[str, str | None]) -> dict[str, list[str]]:
        """Returns the keywords of `train` for a person's choice, or none if it is the proposal."""
        if kinds == self.kinds:
            return {}
        keywords: dict[str, list[str]] = {"features": [], "categorical": []}
        taken = list(self.names.values())
        for column, kind in kinds.items():
            if kind:
                name = self.names.get(column) or feature_name(column, taken)
                taken.append(name)
                keyword = "features" if kind == "numeric" else "categorical"
                keywords[keyword].append(f"{name}={column}")
        return keywords


def propose(table: Table, top: Preview, options: TrainingOptions) -> Proposal:
    """Returns what `train` would do with each column, where no feature is named."""
    names = _default_pair_in(top)
    kinds: dict[str, Kind | None] = {}
    reasons = {}
    for column, found in judge_columns(table, options).items():
        if column in names:
            kinds[column] = "numeric"
        elif isinstance(found, str):
            kinds[column] = None
            reasons[column] = found
        elif names:
            kinds[column] = None
            reasons[column] = _BESIDE_THE_PAIR
        else:
            kinds[column] = found.kind
    spends = list(filter(is_spend, top.header)) if options.impressions else []
    spend = spends[0] if len(spends) == 1 else None
    return Proposal(kinds, reasons, names, spend)


def _default_pair_in(top: Preview) -> dict[str, str]:
    """Returns the default features' names by their columns, or none unless both are there."""
    names = {}
    for feature in DEFAULT_FEATURES:
        column = top.find(feature.column, feature.name)
        if not column:
            return {}
        names[column] = feature.name
    return names
