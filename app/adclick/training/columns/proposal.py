"""The columns that training would take and leave, for a person to see and change beforehand."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from adclick.model.inputs import DEFAULT_FEATURES, Kind
from adclick.options import TrainingOptions
from adclick.tables.columns.known_names import is_spend
from adclick.tables.preview import Preview
from adclick.tables.source import Table
from adclick.training.columns.choose import feature_name, judge_columns

_BESIDE_THE_PAIR = "usable, but time on site and salary are the default pair"


@dataclass(frozen=True)
class Proposal:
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
                taken.append(name := self.names.get(column) or feature_name(column, taken))
                keyword = "features" if kind == "numeric" else "categorical"
                keywords[keyword].append(f"{name}={column}")
        return keywords


def propose(table: Table, top: Preview, options: TrainingOptions) -> Proposal:
    """Returns what `train` would do with each column, where no feature is named."""
    pair = {top.find(one.column, one.name) or "": one.name for one in DEFAULT_FEATURES}
    names = {} if "" in pair else pair
    kinds: dict[str, Kind | None] = {}
    reasons = {}
    for column, found in judge_columns(table, options).items():
        if column in names:
            kinds[column] = "numeric"
        elif isinstance(found, str):
            kinds[column], reasons[column] = None, found
        elif names:
            kinds[column], reasons[column] = None, _BESIDE_THE_PAIR
        else:
            kinds[column] = found.kind
    spends = list(filter(is_spend, top.header)) if options.impressions else []
    return Proposal(kinds, reasons, names, spends[0] if len(spends) == 1 else None)
