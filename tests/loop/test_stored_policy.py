"""What `/rank` has learned outlasts `prune`, a long catch-up and damage to its stored copy."""

import asyncio
import io
import shutil
import subprocess
from unittest.mock import Mock

import httpx
import numpy as np
import pytest

from adclick.api.app import create_app
from adclick.errors import AdclickError, DatabaseError
from adclick.loop.policy import learner as learning
from adclick.loop.policy.learner import Learner
from adclick.loop.policy.stored import from_bytes
from adclick.loop.store import events, policies, pruning
from adclick.settings import Settings
from tests.loop.ranked import CLICK_WINDOW, caught_up, click, declared, show
from tests.support import ADCLICK, eventually, visitors

PRUNE = "prune", "--older-than=0"
STORED = "SELECT until, state FROM adclick_learned"
IDS = "SELECT id FROM adclick_predictions"


def damage(store, model, change):
    stored = policies.load(store, model.feedback_key)
    changed = stored._replace(state=change(stored.state))
    assert policies.save(store, model.feedback_key, changed, replacing=stored.until)


@pytest.fixture
def newer_format():
    """The state of a policy that this release refuses as too new."""
    file = io.BytesIO()
    np.savez(file, facts=np.frombuffer(b'{"format": 1000}', np.uint8))
    return file.getvalue()


def test_prune_stores_what_every_key_of_the_folder_has_learned(cli, store, sql):
    first = declared()
    show(store, first, 30)
    # Another set of features has another key.
    cli.train(visitors(), "--plain")
    cli("promote", "v2")
    assert cli(*PRUNE).out == "Deleted 30 rows.\n"
    assert sql(IDS) == []
    assert caught_up(store, first).impressions == 30


def test_prune_keeps_the_rows_of_another_folder_unless_told(cli, store, sql):
    show(store, declared(), 30)
    theirs = show(store, declared("other"), 20)
    printed = cli(*PRUNE)
    assert printed.out == "Deleted 30 rows.\n"
    assert "Kept 20 old rows" in printed.err
    assert {id_ for (id_,) in sql(IDS)} == set(theirs)
    assert cli(*PRUNE, "--all-models").out == "Deleted 20 rows.\n"


def test_prune_takes_what_was_learned_of_a_version_that_is_gone(cli, store):
    first = declared()
    show(store, first, 30)
    caught_up(store, first).save()
    show(store, first, 20)
    cli.train(visitors(), "--plain")
    cli("promote", "v2")
    shutil.rmtree("models/v1")
    printed = cli(*PRUNE)
    assert printed.out == "Deleted 30 rows.\n"
    assert "Kept 20 old rows" in printed.err


def test_prune_keeps_a_row_whose_click_came_after_the_save(cli, store, sql, monkeypatch):
    model = declared()
    ids = show(store, model, 30)
    prune = pruning.prune

    def after_a_click(*arguments):
        click(store, ids[:1])
        return prune(*arguments)

    monkeypatch.setattr(pruning, "prune", after_a_click)
    assert cli(*PRUNE).out == "Deleted 29 rows.\n"
    assert sql(IDS) == [(ids[0],)]


def test_prune_deletes_no_feedback_where_the_save_did_not_happen(cli, store, monkeypatch):
    model = declared()
    show(store, model, 30)
    caught_up(store, model).save()
    show(store, model, 20)
    monkeypatch.setattr(policies, "save", lambda *_, **__: False)
    assert cli(*PRUNE).out == "Deleted 30 rows.\n"


def test_a_worker_that_lags_behind_a_prune_misses_nothing(cli, store):
    model = declared()
    show(store, model, 10)
    lagging = caught_up(store, model)
    show(store, model, 20)
    cli(*PRUNE)
    show(store, model, 40)
    lagging.catch_up([model])
    assert lagging.impressions == 70
    lagging.save()
    assert caught_up(store, model).impressions == 70


def test_a_long_catch_up_is_stored_on_its_way(store, sql, monkeypatch):
    monkeypatch.setattr(events, "_AT_ONCE", 10)
    monkeypatch.setattr("adclick.loop.policy.learner._SAVE_SECONDS", 0)
    model = declared()
    for _ in range(5):
        show(store, model, 20)
    Learner(store, CLICK_WINDOW).catch_up([model], stop=lambda: bool(sql(STORED)))
    assert from_bytes(bytes(sql(STORED)[0].state), 0)[None].clicks.impressions == 20
    assert caught_up(store, model).impressions == 100


@pytest.mark.parametrize("change", [lambda _: b"", lambda state: state[: len(state) // 2]])
def test_a_damaged_policy_is_learned_again_from_the_rows(cli, store, caplog, change):
    model = declared()
    show(store, model, 30)
    caught_up(store, model).save()
    damage(store, model, change)
    assert caught_up(store, model).impressions == 30
    assert "were damaged" in caplog.text

    caught_up(store, model).save()
    damage(store, model, change)
    assert cli(*PRUNE).out == "Deleted 30 rows.\n"
    assert caught_up(store, model).impressions == 30


def test_a_running_worker_replaces_a_damaged_policy_with_all_that_it_knows(cli, store):
    model = declared()
    show(store, model, 30)
    running = caught_up(store, model)
    cli(*PRUNE)
    damage(store, model, lambda _: b"?")
    running.save()
    assert caught_up(store, model).impressions == 30


def test_a_policy_of_a_newer_format_stays_and_so_do_its_rows(cli, store, sql, newer_format):
    model = declared()
    show(store, model, 30)
    running = caught_up(store, model)
    running.save()
    damage(store, model, lambda _: newer_format)
    show(store, model, 10)
    running.catch_up([model])
    for attempt in (running.save, lambda: caught_up(store, model)):
        with pytest.raises(AdclickError, match="newer"):
            attempt()
    assert "newer" in cli.refusal(*PRUNE)
    assert bytes(sql(STORED)[0].state) == newer_format
    assert len(sql(IDS)) == 40


@pytest.mark.slow
def test_the_service_and_prune_say_that_a_policy_was_damaged(store, serve):
    model = declared()
    show(store, model, 30)
    caught_up(store, model).save()
    damage(store, model, lambda _: b"?")
    pruned = subprocess.run([*ADCLICK, "prune", "--older-than=0"], capture_output=True, text=True)
    assert pruned.returncode == 0
    assert pruned.stderr.count("were damaged") == 1

    damage(store, model, lambda _: b"?")
    show(store, model, 10)
    server = serve("--record")
    eventually(lambda: server.answer("/metrics")["learning"]["rows"] == 10)
    assert "were damaged" in server.log()
    assert server.answer("/health")["status"] == "ok"


@pytest.mark.parametrize(
    "trouble", [DatabaseError("Too slow."), AdclickError("Newer."), KeyError()]
)
def test_stalled_learning_is_degraded_until_it_resumes(monkeypatch, trouble):
    monkeypatch.setattr("adclick.loop.policy.learner._SECONDS_AFTER_A_FAULT", 0.05)
    declared()

    app = create_app(Settings(record=True))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")

    async def until_health_says(words):
        async with asyncio.timeout(60):
            while words not in (answer := await client.get("/health")).text:
                await asyncio.sleep(0.05)
        return answer.json()["status"]

    async def stall_and_resume():
        async with app.predictor.running():
            await until_health_says('"ok"')
            with monkeypatch.context() as stall:
                stall.setattr(events, "since", Mock(side_effect=trouble))
                if isinstance(trouble, DatabaseError):
                    stall.setattr("adclick.loop.policy.learner._STALLED_SECONDS", 0.3)
                assert await until_health_says("Learning has stalled") == "degraded"
            await until_health_says('"ok"')

    asyncio.run(stall_and_resume())


def test_a_long_catch_up_says_how_far_it_has_got(store, monkeypatch, caplog):
    model = declared()
    for _ in range(3):
        show(store, model, 20)
    monkeypatch.setattr(events, "_AT_ONCE", 10)
    monkeypatch.setattr(learning, "_QUIET_SECONDS", 0)
    with caplog.at_level("INFO", "adclick"):
        caught_up(store, model)
    assert caplog.messages[0].startswith("/rank is catching up")
    assert caplog.messages[-1] == "/rank has caught up, with 60 impressions learned."
