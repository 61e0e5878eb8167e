"""`adclick results`, `retrain`, `export` and `prune`: the commands on recorded feedback."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from adclick.cli import options as shared
from adclick.cli.spelling import command_line
from adclick.cli.terminal import err, out, print_json, progress_bar
from adclick.errors import AdclickError
from adclick.text import counted, figure, shortened

if TYPE_CHECKING:
    from adclick.loop.results.figures import PlacementResults
    from adclick.model.inputs import OutcomeWords
    from adclick.registry.card import Definition
    from adclick.registry.folder import ModelFolder
    from adclick.tables.source import Progress


def results(
    days: Annotated[
        float, Option(metavar="NUMBER", help="The period: so many days up to now.")
    ] = 7,
    placement: Annotated[
        str | None, Option(metavar="NAME", help="Only this one. [default: each]")
    ] = None,
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    as_json: shared.AsJson = False,
) -> None:
    """Show what /rank earned, and which ads to keep or drop."""
    from adclick.loop.results.figures import MOST_DAYS
    from adclick.loop.results.period import read_results
    from adclick.loop.results.waiting import read_waiting
    from adclick.loop.store.database import opened
    from adclick.registry.folder import ModelFolder

    if not 0 < days <= MOST_DAYS:
        raise AdclickError(f"--days takes a number above 0, and up to {MOST_DAYS:,}.")
    card = ModelFolder(models).load().model
    with progress_bar() as progress, opened(models, click_window) as (database, window):
        progress("Adding up", None)
        found = read_results(database, card, window, days, placement)
        waiting = None if as_json else read_waiting(database, card, window)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    out.say(f"From {found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC.")
    if not found.placements:
        where = "" if placement is None else f' in the placement "{placement}"'
        out.say(f"No ad that /rank chose{where} has feedback in this period.")
    for of_placement in found.placements:
        _show_placement(of_placement, card.target.words)
    if waiting and found.placements:
        out.say(
            f"\nWhat choosing earned, and the advice, wait for late {waiting.words.many}. In all "
            f"placements, that holds back {counted(waiting.rows, 'impression')}. {waiting.until}"
        )


def _show_placement(found: "PlacementResults", words: "OutcomeWords") -> None:
    out.heading(found.placement or "Requests with no placement")
    out.say(_totals_sentence(found, words), _lift_sentence(found, words))
    out.table(_ad_table(found, words))


def _totals_sentence(found: "PlacementResults", words: "OutcomeWords") -> str:
    impressions = counted(found.impressions, "impression")
    clicks = words.counted(found.clicks)
    worth = f", worth {_amount(found.value)}" if found.measure == "value" else ""
    return f"{impressions}, {clicks}{worth}."


def _lift_sentence(found: "PlacementResults", words: "OutcomeWords") -> str:
    if not (found.lift and found.interval):
        return f"What choosing earned is not known yet. Waiting for: {found.waiting_for}"
    low, high = found.interval
    measure = words.many if found.measure == "clicks" else "value"
    return (
        f"Choosing earned {found.lift - 1:+.0%} in {measure} over random choice "
        f"(95%: {low - 1:+.0%} to {high - 1:+.0%})."
    )


def _ad_table(found: "PlacementResults", words: "OutcomeWords") -> list[list[str]]:
    rows = [["Ad", "Advice", "Impressions", words.many_heading, "Value"]]
    for ad in found.ads:
        name = shortened(", ".join(map(str, ad.candidate.values())))
        advice = ad.advice.replace("_", " ")
        rows.append([name, advice, f"{ad.impressions:,}", f"{ad.clicks:,}", _amount(ad.value)])
    if found.measure == "value":
        return rows
    return [row[:-1] for row in rows]


def _amount(value: float) -> str:
    return f"{value:,.2f}" if 1 <= value < 1e15 else figure(value)


def retrain(
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    no_promote: shared.NoPromote = False,
    as_json: shared.AsJson = False,
) -> None:
    """Train on recorded feedback, and promote the result if it beats the current model."""
    from adclick import library
    from adclick.cli import summary
    from adclick.report.summary import row_summary

    with progress_bar() as progress:
        progress("Reading", None)
        model = library.retrain(
            models, click_window=click_window, no_promote=no_promote, progress=progress
        )
    card = model.card
    if as_json:
        summary.print_as_json(model, models)
        return
    out.say(row_summary(card), *model.notes, *card.notes, card.threshold_note)
    if model.previous:
        summary.show_both(card.version, card.evaluation, model.previous, card.target.words)
    out.say(*summary.where_saved(model, models))
    if model.objection:  # Otherwise the running service takes the model up by itself.
        out.say(summary.next_step(model, models))


def evaluate_recorded(
    models: str, version: str | None, click_window: float | None, as_json: bool
) -> None:
    """Does `evaluate --recorded`: tests a version on feedback, beside the current one."""
    from adclick.cli import summary
    from adclick.loop.results.waiting import telling_what_waits
    from adclick.loop.retraining.recorded import shadow_test
    from adclick.loop.store.database import opened
    from adclick.loop.store.settled import settled_rows
    from adclick.registry.folder import ModelFolder

    folder = ModelFolder(models)
    tested = folder.load(version)
    with progress_bar() as progress, opened(models, click_window) as (database, window):
        progress("Reading", None)
        card = tested.card
        read = partial(settled_rows, database, card, window, for_a_model=True)
        with telling_what_waits(database, card, window):
            table, evaluation, rival = shadow_test(tested, folder.load(), read, progress)
    err.say(*table.notes)
    if as_json:
        document = summary.evaluation_as_json(card.version, evaluation, table.skipped)
        print_json(document | summary.rival_as_json(rival, "current"))
    elif rival:
        summary.show_both(card.version, evaluation, rival, card.target.words)
    else:
        out.say(f"Testing {card.version} on the settled rows that are newer than it.")
        summary.show_evaluation(evaluation, card.target.words)


def export(
    file: Annotated[Path, Argument(help="A new .csv, .csv.gz, .xlsx or .parquet file.")],
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
) -> None:
    """Write the settled rows as a file that `adclick train` reads."""
    from adclick.loop.export import export_rows
    from adclick.loop.results.waiting import telling_what_waits
    from adclick.loop.store.database import opened
    from adclick.loop.store.settled import settled_rows
    from adclick.registry.folder import ModelFolder

    folder = ModelFolder(models)
    with progress_bar() as progress, opened(models, click_window) as (database, window):
        progress("Reading", None)
        card = folder.load().model
        rows = settled_rows(database, card, window)
        with telling_what_waits(database, card, window):
            count, arguments = export_rows(file, card, rows, progress)
    out.say(f"Wrote {counted(count, 'settled row')} to {file}.")
    out.say(f"To train on them: {command_line(f'train {arguments}', models)}")


def prune(
    older_than: Annotated[float, Option(metavar="DAYS", help="Delete rows older than this.")],
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    all_models: Annotated[
        bool,
        Option(
            "--all-models",
            help="Also delete the rows of models that this folder lacks, learned or not.",
        ),
    ] = False,
) -> None:
    """Delete old recorded predictions, with their feedback. Daily totals stay."""
    from adclick.loop.policy.learner import Learner, stored_until
    from adclick.loop.store import pruning
    from adclick.loop.store.database import opened
    from adclick.registry.folder import ModelFolder

    if not 0 <= older_than < math.inf:
        raise AdclickError("--older-than takes a number of days, 0 or more.")
    folder = ModelFolder(models)
    with progress_bar() as progress, opened(models, click_window) as (database, window):
        progress("Counting", None)
        before = database.now() - older_than * 24 * 3600
        own_prefixes = tuple(folder.key_prefixes())
        card_by_key = _cards_by_feedback_key(folder)
        old_rows = pruning.count_by_key(database, before)
        deleted = 0
        for key, count in old_rows.items():
            show_deleted = partial(_show_deleted, progress, count)
            if key in card_by_key:
                # What `/rank` learns from these rows must outlast them.
                progress("Learning from the rows", None)
                learner = Learner(database, window)
                learner.catch_up([card_by_key[key]])
                learner.save()
            if all_models and key not in card_by_key:
                deleted += pruning.prune(database, key, before, None, show_deleted)
            elif key.startswith(own_prefixes):
                learned_until = stored_until(database, key)
                deleted += pruning.prune(database, key, before, learned_until, show_deleted)
        progress("Erasing", None)
        database.erase_deleted()
        some_are_left = deleted < sum(old_rows.values())
        left = pruning.count_by_key(database, before) if some_are_left else {}
    out.say(f"Deleted {counted(deleted, 'row')}.")
    of_other_models = sum(count for key, count in left.items() if key not in card_by_key)
    if of_other_models:
        err.say(
            f"Kept {counted(of_other_models, 'old row')} of models that this folder lacks. Prune "
            "those with their own --models or, if the models are gone, with --all-models."
        )


def _show_deleted(progress: "Progress", expected: int, deleted: int) -> None:
    progress("Deleting", deleted / expected)


def _cards_by_feedback_key(folder: "ModelFolder") -> dict[str, "Definition"]:
    """Returns, of the versions that share a key, the current one or else the newest."""
    cards = {}
    for version in [*folder.versions(), folder.current()]:
        card = folder.readable_card(version)
        if card:
            cards[card.feedback_key] = card
    return cards
