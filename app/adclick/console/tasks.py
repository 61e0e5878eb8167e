"""What the child processes do. Each task takes a form's choices, and returns plain data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adclick import library
from adclick.errors import AdclickError, option
from adclick.model.inputs import Target
from adclick.options import TrainingOptions
from adclick.registry.card import Card
from adclick.scoring.predict import Scoring, Tally, predict_file
from adclick.tables.header import Wanted
from adclick.tables.preview import Preview, preview, sheet_names
from adclick.tables.source import Progress, TableFile
from adclick.text import listed
from adclick.training.columns.choose import Proposal, propose

# A form's filled fields, by name.
Choices = dict[str, str]

# The choices that say how to read a file, and those that give a column a role.
READING = "sheet", "encoding", "decimal"
ROLES = "target", "positive", "impressions", "spend", "time_column", "group"


@dataclass
class Look:
    """As much as could be seen of a file, and the `problem` that hid the rest."""

    # The choices that were given, with adclick's own for the rest.
    choices: Choices = field(default_factory=dict)
    sheets: list[str] = field(default_factory=list)
    top: Preview = field(default_factory=Preview)
    proposal: Proposal = field(default_factory=Proposal)
    problem: str | None = None
    # The kinds that the person set, by column. They outlast a look that has no proposal.
    changed: dict[str, str | None] = field(default_factory=dict)
    # The outcome's column, for as long as it is adclick's guess and not the person's choice.
    guess: str | None = None


@dataclass(frozen=True)
class Saved:
    """The result of a training or a retraining."""

    version: str
    notes: list[str]
    objection: str | None


@dataclass(frozen=True)
class Scored:
    """The result of scoring: the file to download, its counts and its first rows."""

    file: Path
    tally: Tally
    top: Preview


def look_to_train(file: Path, choices: Choices, earlier: Look, progress: Progress) -> Look:
    """Previews a file and proposes columns, keeping the user's changes from an `earlier` look."""
    look = Look(choices, changed=_changed_kinds(choices, earlier))
    if choices.get("target") == earlier.guess:
        look.guess = earlier.guess
    table = _table(file, choices)
    try:
        progress("Reading", None)
        look.sheets = sheet_names(table)
        target = choices.get("target", Target().column)
        look.top = preview(table, [Wanted(target)])
        if "target" not in choices:
            _guess_outcome(look)
        progress("Choosing columns", None)
        roles: dict[str, Any] = {role: choices.get(role) for role in ROLES}
        look.proposal = propose(table, look.top, TrainingOptions(**roles))
    except AdclickError as error:
        look.problem = str(error)
    for place, (column, kind) in enumerate(look.proposal.kinds.items()):
        choices[f"kind-{place}"] = look.changed.get(column, kind) or ""
    return look


def _changed_kinds(choices: Choices, earlier: Look) -> dict[str, str | None]:
    """Returns the kinds that the person has set, in this form or in any before it."""
    changed = dict(earlier.changed)
    proposed = earlier.proposal.kinds
    for column, kind in _kinds(choices, earlier.proposal).items():
        if column in changed or kind != proposed[column]:
            changed[column] = kind
    return changed


def _guess_outcome(look: Look) -> None:
    """Adds the likeliest outcome and impressions to the look's choices, or asks for the outcome."""
    outcome, impressions = look.top.likely_outcome()
    if impressions:
        look.choices["impressions"] = impressions
    if not outcome:
        raise AdclickError(f"Say which column holds the outcome, with {option('target')}.")
    look.choices["target"] = outcome
    look.guess = outcome


def look_to_score(file: Path, choices: Choices, card: Card, progress: Progress) -> Look:
    """Previews a file, and finds a column for each feature that the user has not matched."""
    look = Look(choices)
    table = _table(file, choices)
    try:
        progress("Reading", None)
        look.sheets = sheet_names(table)
        wanted = [Wanted(feature.column, feature.name) for feature in card.features]
        look.top = preview(table, wanted)
    except AdclickError as error:
        look.problem = str(error)
    for feature in card.features:
        form_field = f"column-{feature.name}"
        if choices.get(form_field) not in look.top.columns:
            choices[form_field] = look.top.find(feature.column, feature.name) or ""
    return look


def train(
    file: Path, choices: Choices, proposal: Proposal, models: str, progress: Progress
) -> Saved:
    kinds = _kinds(choices, proposal)
    if not any(kinds.values()):
        raise AdclickError(
            f"Mark at least one column as {option('features')} or {option('categorical')}."
        )
    keywords: dict[str, Any] = {name: choices.get(name) for name in (*READING, *ROLES)}
    keywords |= {name: name in choices for name in ("skip_bad_rows", "no_promote")}
    keywords |= proposal.keywords(kinds)
    return _saved(library.train(file, models=models, progress=progress, **keywords))


def retrain(models: str, click_window: float, no_promote: bool, progress: Progress) -> Saved:
    progress("Reading", None)
    model = library.retrain(
        models, click_window=click_window, no_promote=no_promote, progress=progress
    )
    return _saved(model)


def score(file: Path, choices: Choices, card: Card, folder: Path, progress: Progress) -> Scored:
    top = _rows_wanted(choices)
    table = _table(file, choices, *_matched_columns(choices, card))
    output = folder / ("scored.csv" if choices.get("format") == "csv" else "scored.xlsx")
    tally = predict_file(table, output, Scoring(card, card.threshold), top, progress)
    if tally.not_scored == tally.rows:
        output.unlink()
        if not tally.rows:
            raise AdclickError("No row could be scored, since the list has none.")
        raise AdclickError(
            f"No row could be scored. The first one fails on this: {tally.first_reason}.\n"
            f"Check {option('column')}, or mend the file."
        )
    output.chmod(0o600)
    first_rows = preview(TableFile(output), [Wanted(tally.added_columns.probability)])
    return Scored(output, tally, first_rows)


def _matched_columns(choices: Choices, card: Card) -> list[str]:
    """Returns the column that the form gives each feature, as NAME=COLUMN."""
    pairs = []
    unmatched = []
    for feature in card.features:
        column = choices.get(f"column-{feature.name}")
        if column:
            pairs.append(f"{feature.name}={column}")
        elif not feature.optional:
            unmatched.append(feature.column)
    if unmatched:
        raise AdclickError(
            f"Under {option('column')}, choose the column that holds {listed(unmatched)}. "
            f"If your list has none, {card.version} cannot score it."
        )
    return pairs


def _rows_wanted(choices: Choices) -> int | None:
    """Returns how many of the likeliest rows to keep, or None for all."""
    typed = choices.get("top")
    if typed is None:
        return None
    if typed.isdecimal() and len(typed) < 12 and int(typed) > 0:
        return int(typed)
    raise AdclickError("The number of rows must be a whole number above 0, or empty for all.")


def _kinds(choices: Choices, proposal: Proposal) -> dict[str, str | None]:
    """Returns the kind that the form gives each proposed column. Its fields are named by index."""
    kinds = {}
    for place, column in enumerate(proposal.kinds):
        kinds[column] = choices.get(f"kind-{place}") or None
    return kinds


def _table(file: Path, choices: Choices, *renamed: str) -> TableFile:
    sheet, encoding, decimal = map(choices.get, READING)
    return TableFile(file, sheet, encoding, decimal, renamed)


def _saved(model: library.Model) -> Saved:
    # The note on how to choose other columns is needless where a page has offered them.
    notes = [note for note in model.notes if option("exclude") not in note]
    return Saved(model.card.version, notes, model.objection)
