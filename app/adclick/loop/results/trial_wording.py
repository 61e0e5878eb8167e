"""A trial in plain words and a small table, for the terminal and the console alike."""

from adclick.evaluation.wording import Rows
from adclick.loop.results.arms import Arms
from adclick.loop.results.duel import Duel
from adclick.text import counted, figure, percent


def trial_findings(arms: Arms) -> list[str]:
    """Returns what a trial shows. A saved model that is worse comes first."""
    of_arms = _arm_findings(arms)
    if arms.models is None:
        return of_arms
    current, tried = (arm.version for arm in arms.arms)
    of_models = _model_finding(arms.models, tried, current)
    return [of_models, *of_arms] if arms.models.result == "worse" else [*of_arms, of_models]


def _model_finding(duel: Duel, tried: str, current: str) -> str:
    claim = {
        "better": "predicts clicks better than",
        "not_shown": "is not shown to differ from",
        "worse": "predicts clicks worse than",
    }[duel.result]
    gain = duel.log_loss
    condition = ""
    if gain.result != duel.result:
        gain = duel.ranking
        condition = ", with both set to their click rate"
    interval = " to ".join(figure(end, 2) for end in gain.interval)
    finding = (
        f"{tried}'s saved model {claim} {current}'s. On the same {counted(duel.rows, 'impression')}"
        f"{condition}, its gain in log loss is {figure(gain.gain, 2)} (95%: {interval})."
    )
    if duel.result == "worse":
        finding += " /rank can learn its way around that, but /predict and scored files cannot."
    return finding


def _arm_findings(arms: Arms) -> list[str]:
    if arms.difference is None or not arms.interval:
        return ["There are too few requests or clicks yet to compare them."]
    low, high = arms.interval
    finding = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
    difference, lowest, highest = map(_signed_per_hundred, (arms.difference, low, high))
    unit = "clicks" if arms.measure == "clicks" else f"in {arms.measure}"
    findings = [
        f"{arms.arms[1].version} is {finding}: the difference is {difference} {unit} for each 100 "
        f"visitors (95%: {lowest} to {highest})."
    ]
    if arms.measure != "profit":
        findings += ["Showing an ad counts as free, since neither version was trained with costs."]
    return findings


def trial_table(arms: Arms) -> Rows:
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
