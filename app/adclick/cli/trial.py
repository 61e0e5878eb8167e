"""A trial's arms, as `adclick versions` shows them."""

import time
from typing import TYPE_CHECKING

from adclick.cli.terminal import err, out
from adclick.errors import AdclickError
from adclick.text import percent

if TYPE_CHECKING:
    from adclick.evaluation.arms import Arms
    from adclick.registry.folder import ModelFolder
    from adclick.registry.trial import Trial


def trial_arms(
    trial: "Trial", folder: "ModelFolder", models: str, click_window: float | None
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
    from adclick.evaluation import wording

    out.heading(
        f"{trial.version} has had {percent(trial.share)} of the requests since "
        f"{trial.since:%Y-%m-%d %H:%M} UTC"
    )
    if arms:
        out.table(wording.trial_table(arms))
        out.say("", *wording.trial_findings(arms))
