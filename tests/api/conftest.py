import shutil

import pytest

from tests import support


@pytest.fixture(scope="session")
def mixed_service(trained, tmp_path_factory):
    """v3, which has a category and empty cells, for tests that change nothing."""
    folder = tmp_path_factory.mktemp("mixed_service")
    models = shutil.copytree(trained, folder / "models")
    (models / "current").write_text("v3\n")
    server = support.serving(folder, models=models)
    try:
        yield server.ready()
    finally:
        server.stop()
