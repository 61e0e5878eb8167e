"""The revenue that /rank wins beside Vowpal Wabbit, and its clicks in a row of three slots."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from adclick.loop.policy.choosing import Wishes
from adclick.loop.policy.placements import News
from adclick.training.declare import blank
from benchmarks import harness, loop, player
from benchmarks.generated_world import GeneratedWorld
from benchmarks.play import Play, Round, Visitor
from benchmarks.worlds import SHOP, WORLDS

# The share of the visitors who see each slot.
_SEEN = np.array([1, 0.55, 0.3])
_ROW_WORLD = GeneratedWorld(ads=10, arrival=0, visitors=30_000)

# It returns the indices of the candidates in a row.
RowMaker = Callable[[player.Adclick, Round, Visitor], list[int]]


def run(folder: Path, rounds: int) -> None:
    rivals = loop.rivals(harness.environment_with("vowpalwabbit==9.11.9"))
    revenue = {who: partial(rivals[who], SHOP) for who in ("Random", "Wabbit", "-l 0.05")}
    revenue["adclick, told of clicks alone"] = partial(revenue_won, False)
    revenue["adclick"] = partial(revenue_won, True)
    rows = {
        "Three separate calls": partial(row_clicks_won, three_calls),
        "One call with three slots": partial(row_clicks_won, one_call),
    }
    seeds = range(loop.FIRST_SEED, loop.FIRST_SEED + rounds)
    with ProcessPoolExecutor(2) as pool:
        for title, players in {"Revenue": revenue, "Clicks in a row of three": rows}.items():
            print(f"{title}, as a share of the best possible")
            for who, play in players.items():
                loop.print_row(who, [float(np.mean(list(pool.map(play, seeds))))])


def revenue_won(reports_orders: bool, seed: int) -> float:
    return player.share_won(Play(WORLDS[SHOP], seed), reports_orders)


def one_call(adclick: player.Adclick, during: Round, visitor: Visitor) -> list[int]:
    ranked = adclick.rank(visitor, during.candidates, Wishes(slots=len(_SEEN)))
    return [slot.chosen for slot in ranked.row]


def three_calls(adclick: player.Adclick, during: Round, visitor: Visitor) -> list[int]:
    """Each call is offered the ads that the calls before it have left."""
    left = list(range(len(during.candidates)))
    row = []
    for _ in _SEEN:
        (slot,) = adclick.rank(visitor, [during.candidates[ad] for ad in left], Wishes()).row
        row.append(left.pop(slot.chosen))
    return row


def row_clicks_won(make_row: RowMaker, seed: int) -> float:
    play = Play(_ROW_WORLD, seed)
    adclick = player.Adclick(blank(player.features_of(play), "v1"))
    generator = np.random.default_rng(seed)
    won = 0.0
    best = 0.0
    for start in range(0, _ROW_WORLD.visitors, _ROW_WORLD.round_size):
        during = play.audience.round_at(start, _ROW_WORLD.round_size)
        reports = []
        for visitor, chances in zip(during.visitors, during.chances, strict=True):
            row = make_row(adclick, during, visitor)
            won += chances[row] @ _SEEN
            best += np.sort(chances)[::-1][: len(_SEEN)] @ _SEEN
            for slot, ad in enumerate(row):
                clicked = generator.random() < chances[ad] * _SEEN[slot]
                # Separate calls cannot say where their ads stood.
                position = slot if make_row is one_call else 0
                features = visitor | during.candidates[ad]
                reports.append(player.Report(features, during.number, clicked, position))
        adclick.learn(during, reports, News())
    return won / best
