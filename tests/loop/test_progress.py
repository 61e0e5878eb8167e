"""Long work says how far it has come: on a terminal, and on a slow page of the console."""

import asyncio
from contextlib import contextmanager
from pathlib import Path

import openpyxl
import pytest

from adclick.cli import feedback, score
from adclick.console.pages import render_in_parts
from adclick.console.work import FAILED
from adclick.loop.store import pruning, settled
from adclick.scoring import writers
from tests.loop.ranked import declared, show
from tests.support import saved, visitors


@pytest.fixture
def steps(monkeypatch):
    """What the commands tell their progress bar."""
    told = []

    @contextmanager
    def progress_bar(hidden=False):
        yield lambda step, share: told.append((step, share))

    monkeypatch.setattr(feedback, "progress_bar", progress_bar)
    monkeypatch.setattr(score, "progress_bar", progress_bar)
    return told


def shares(steps, name):
    return [share for step, share in steps if step == name and share is not None]


def test_the_commands_on_feedback_tell_the_share_of_the_rows(cli, store, steps, monkeypatch):
    monkeypatch.setattr(settled, "_PART_ROWS", 10)
    monkeypatch.setattr(pruning, "_AT_ONCE", 20)
    show(store, declared(), 40)
    cli("export", "rows.csv", "--click-window=0")
    assert shares(steps, "Writing") == [0.25, 0.5, 0.75, 1]
    assert "Too few rows" in cli.refusal("retrain", "--click-window=0")
    assert shares(steps, "Reading") == [0.25, 0.5, 0.75, 1]
    cli("prune", "--older-than=0")
    assert shares(steps, "Deleting") == [0.5, 1]


def test_an_export_too_long_for_a_workbook_is_refused_at_once(cli, store, steps, monkeypatch):
    monkeypatch.setattr(settled, "_PART_ROWS", 10)
    monkeypatch.setattr(writers, "WORKBOOK_ROWS", 40)
    show(store, declared(), 40)
    assert "A workbook holds 39 rows" in cli.refusal("export", "rows.xlsx", "--click-window=0")
    assert shares(steps, "Writing") == []
    assert not Path("rows.xlsx").exists()


def test_a_workbook_tells_its_progress_within_a_block(cli, steps, monkeypatch):
    monkeypatch.setattr(writers, "_SLICE_ROWS", 30)
    table = visitors(100)
    cli.train(table, "--plain")
    cli("predict", saved(table), "--output", "scored.xlsx")
    assert shares(steps, "Writing") == [0, 0.3, 0.6, 0.9]
    _, *rows = openpyxl.load_workbook("scored.xlsx").active.values
    assert [float(row[0]) for row in rows] == table.iloc[:, 0].tolist()


def test_a_slow_page_sends_its_top_before_it_reads_and_ends_even_if_that_fails():
    sent = []

    def read():
        sent.append("reading")
        raise RuntimeError

    async def receive():
        async for part in render_in_parts("loop.html", read).body_iterator:
            sent.append(part)

    asyncio.run(receive())
    top, between, rest = sent
    assert "<h1>Watch the loop</h1>" in top
    assert "<progress" in top
    assert between == "reading"
    assert FAILED in rest
    assert "<h1>" not in rest
    assert rest.endswith("</html>")
