"""A trial's arms, as `adclick versions` shows them."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from adclick.cli.feedback import opened
from adclick.cli.terminal import err, out
from adclick.errors import AdclickError
from adclick.text import percent

if TYPE_CHECKING:
    from adclick.evaluation.earnings import Arms
    from adclick.registry.trial import Trial


def trial_arms(trial: "Trial", models: Path, click_window: float | None) -> "Arms | None":
    from adclick.feedback.live import read_arms

    try:
        with opened(models, click_window) as (database, window), database.transaction() as reading:
            return read_arms(reading, trial, time.time() - window)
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
    rows = [[a.version, f"{a.impressions:,}", percent(a.click_rate)] for a in arms.arms]
    out.table([["Version", "Settled impressions", "Click rate"], *rows])
    if arms.difference is not None and arms.interval:
        low, high = arms.interval
        finding = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
        out.say(
            f"\n{trial.version} is {finding}: the difference is {100 * arms.difference:+.3g} "
            f"percentage points (95%: {100 * low:+.3g} to {100 * high:+.3g})."
        )
