"""Two model folders that share a database keep their rows, and what they learn, apart."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.registry.test_formats import STORED, restore
from tests.support import eventually

RECORD = "--record", "--click-window=0"
ADS = [{"ad": "A"}, {"ad": "B"}]

pytestmark = pytest.mark.slow


@pytest.fixture
def sites(cli, serve, database):
    """The services of two folders that take the same features, each with a version v1."""
    for folder in ("shop", "blog"):
        cli("declare", "--categorical=ad", f"--models={folder}")
    return [serve(*RECORD, models=folder) for folder in ("shop", "blog")]


def show(site, ad, clicked, **more):
    body = {"visitor": {}, "candidates": [{"ad": ad}], "shown": True, **more}
    id_ = site.answer("/rank", body)["id"]
    site.answer("/feedback", {"id": id_, "clicked": clicked})
    return id_


def exported(cli, folder):
    file = Path("rows.csv")
    file.unlink(missing_ok=True)
    cli("export", file, f"--models={folder}", "--click-window=0")
    return pd.read_csv(file, dtype=str)


def test_the_clicks_of_one_site_neither_count_for_another_nor_steer_it(cli, sites):
    shop, blog = sites
    for _ in range(30):
        show(shop, "A", clicked=True)
        show(shop, "B", clicked=False)
    # The blog's learner reads feedback in order, so once it has this row it has passed the shop's.
    show(blog, "C", clicked=False)
    eventually(lambda: shop.answer("/metrics")["learning"]["rows"] >= 60)
    eventually(lambda: blog.answer("/metrics")["learning"]["rows"] >= 1)

    ranking = {"visitor": {}, "candidates": ADS}
    first, second = shop.answer("/rank", ranking)["probabilities"]
    assert first > 2 * second
    first, second = blog.answer("/rank", ranking)["probabilities"]
    assert first == pytest.approx(second)
    assert blog.answer("/metrics")["learning"]["rows"] == 1
    assert list(exported(cli, "blog")["ad"]) == ["C"]


def test_a_site_reports_only_its_own_counts(sites):
    shop, blog = sites
    for _ in range(3):
        show(shop, "A", clicked=True)
    show(blog, "A", clicked=False)
    live = blog.answer("/metrics")["live"]
    assert (live["predictions"], live["shown"], live["clicked"]) == (1, 1, 0)


def test_two_sites_may_use_the_same_request_id(cli, sites):
    shop, blog = sites
    assert show(shop, "A", clicked=False, request_id="view-1") == "view-1"
    assert show(blog, "A", clicked=True, request_id="view-1") == "view-1"
    assert exported(cli, "shop")[["id", "Clicked"]].to_numpy().tolist() == [["view-1", "0"]]
    assert exported(cli, "blog")[["id", "Clicked"]].to_numpy().tolist() == [["view-1", "1"]]


def test_prune_deletes_the_rows_of_its_own_folder_and_leaves_the_others(cli, sites):
    shop, blog = sites
    show(shop, "A", clicked=True)
    show(blog, "A", clicked=True)
    show(blog, "B", clicked=False)
    printed = cli("prune", "--older-than=0", "--models=shop")
    assert printed.out == "Deleted 1 row.\n"
    assert "Kept 2 old rows" in printed.err
    assert len(exported(cli, "blog")) == 2

    shutil.rmtree("blog")
    assert cli("prune", "--older-than=0", "--all-models").out == "Deleted 2 rows.\n"


def test_a_new_folder_leaves_the_rows_of_a_released_one(cli):
    restore(STORED / "format-2")
    cli("declare", "--feature=age", "--models=other")
    assert "Deleted 0 rows." in cli("prune", "--older-than=0", "--models=other").out
    assert cli("prune", "--older-than=0").out == "Deleted 4 rows.\n"
