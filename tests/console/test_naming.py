from adclick.console.naming import choices, contrast
from adclick.registry.folder import ModelFolder


def test_a_version_is_set_against_the_one_with_its_weights(trained):
    older = [ModelFolder(trained).load(version).card for version in ("v1", "v2", "v3")]
    copy = older[0].replacing(version="v4", threshold=0.3)
    assert contrast(copy, older) == "Unlike v1, it has “Threshold”: 30%."
    assert contrast(older[0], []) is None


def test_the_columns_of_unrelated_versions_are_not_listed(trained):
    first, unrelated = (ModelFolder(trained).load(version).card for version in ("v1", "v3"))
    assert contrast(unrelated, [first]).endswith("; uses only other columns.")


def test_only_a_seed_that_was_chosen_is_named(trained):
    card = ModelFolder(trained).load("v1").card
    assert choices(card)["Tested on"] == "80 random rows"
    seeded = card.replacing(training=card.training.replacing(seed=7))
    assert choices(seeded)["Tested on"] == "80 random rows, seed 7"
