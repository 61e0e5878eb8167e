"""A trial's arms, as `adclick versions` shows them."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from adclick.cli.terminal import err, out
from adclick.errors import AdclickError
from adclick.text import figure, percent

if TYPE_CHECKING:
    from adclick.evaluation.arms import Arms
    from adclick.registry.folder import ModelFolder
    from adclick.registry.trial import Trial


def trial_arms(
    trial: "Trial", folder: "ModelFolder", models: Path, click_window: float | None
) -> "Arms | None":
    from adclick.feedback.database import opened
    from adclick.feedback.winnings import read_arms

    try:
        costs = folder.load(trial.version).model.costs or folder.load(trial.against).model.costs
        with opened(models, click_window) as (database, window), database.transaction() as reading:
            return read_arms(reading, trial, costs, time.time() - window)
    except AdclickError as error:
        err.say(f"The trial has no figures. {error}")
        return None


def show_trial(trial: "Trial", arms: "Arms | None") -> None:
    out.heading(
        f"{trial.version} has had {percent(trial.share)} of the requests since "
        f"{trial.since:%Y-%m-%d %H:%M} UTC"
    )
    if not arms:
        return
    out.table(_table(arms))
    if arms.difference is None or not arms.interval:
        out.say("\nThere are too few requests or clicks yet to compare them.")
        return
    low, high = arms.interval
    finding = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
    difference, lowest, highest = map(_signed_per_hundred, (arms.difference, low, high))
    unit = "clicks" if arms.measure == "clicks" else f"in {arms.measure}"
    out.say(
        f"\n{trial.version} is {finding}: the difference is {difference} {unit} for each 100 "
        f"visitors (95%: {lowest} to {highest})."
    )
    if arms.measure != "profit":
        out.say("Showing an ad counts as free, since neither version was trained with costs.")


def _table(arms: "Arms") -> list[list[str]]:
    in_money = arms.measure != "clicks"
    rows = [["Version", "Visitors", "Shown an ad", "Clicked"]]
    if in_money:
        rows[0].append(f"{arms.measure.capitalize()} for each 100")
    for arm in arms.arms:
        shares = percent(arm.shown_per_visitor), percent(arm.clicks_per_visitor)
        rows.append([arm.version, f"{arm.visitors:,}", *shares])
        if in_money:
            rows[-1].append(figure(arm.won_per_visitor and 100 * arm.won_per_visitor))
    return rows


def _signed_per_hundred(per_visitor: float) -> str:
    return f"{'+' if per_visitor >= 0 else ''}{figure(100 * per_visitor, 3)}"
