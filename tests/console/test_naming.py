from adclick.console.naming import contrast
from adclick.registry.folder import ModelFolder


def test_a_version_is_set_against_the_one_with_its_weights(trained):
    older = [ModelFolder(trained).load(version).card for version in ("v1", "v2", "v3")]
    copy = older[0].replacing(version="v4", threshold=0.3)
    assert contrast(copy, older) == "Unlike v1, it has “Threshold”: 30%."
    assert contrast(older[0], []) is None
