"""The key under which a model folder's rows are recorded."""

import shutil
from pathlib import Path

import pytest

import adclick
from adclick.errors import ModelError
from adclick.registry.folder import ModelFolder
from tests import support
from tests.registry.test_formats import STORED


def key_of(folder, version=None):
    return ModelFolder(folder).load(version).model.feedback_key


def test_folders_of_the_same_features_have_their_own_keys():
    shop = adclick.declare("shop", categorical="ad")
    blog = adclick.declare("blog", categorical="ad")
    assert shop.feedback_key == key_of("shop") != key_of("blog") == blog.feedback_key


def test_versions_share_a_key_if_they_take_the_same_requests_or_descend_by_declare(models):
    declared = adclick.declare(models, categorical="ad")
    trained = adclick.train(support.visitors(), models=models, plain=True).card
    keys = {key_of(models, "v1"), key_of(models, "v2"), declared.feedback_key, trained.feedback_key}
    assert len(keys) == 1
    assert key_of(models, "v3") not in keys


def test_a_copy_keeps_the_key_and_reading_it_writes_nothing(models):
    copy = shutil.copytree(models, Path("elsewhere"), ignore=shutil.ignore_patterns(".*"))
    files = sorted(copy.rglob("*"))
    assert key_of(copy) == key_of(models)
    assert sorted(copy.rglob("*")) == files


def test_a_version_that_is_copied_in_takes_the_key_of_its_new_folder():
    adclick.declare("shop", categorical="ad")
    adclick.declare("blog", categorical="ad")
    shutil.copytree("shop/v1", "blog/v2")
    assert key_of("blog", "v2") == key_of("blog", "v1")


def test_a_released_folder_keeps_the_key_of_its_rows_in_new_versions():
    shutil.copytree(STORED / "format-1/models", "models")
    adclick.declare("models", categorical="ad")
    assert key_of("models", "v2") == "b91249fd17486747"  # as in its feedback.sql


def test_a_service_reloads_where_the_identity_arrives_last_or_changes(models):
    folder = ModelFolder(models)
    stamp, key = folder.locate(), key_of(models)
    (models / "identity").write_text("second site\n")
    assert folder.locate() != stamp
    assert key_of(models) != key


def test_an_identity_that_is_put_in_an_empty_folder_stays():
    first = adclick.declare("first", categorical="ad")
    Path("second").mkdir()
    shutil.copy("first/identity", "second")
    assert adclick.declare("second", categorical="ad").feedback_key == first.feedback_key


def test_an_empty_identity_is_refused_since_rows_would_go_astray(models):
    (models / "identity").write_text("")
    with pytest.raises(ModelError, match="identity is empty"):
        key_of(models)
