import io

import pytest

from adclick.registry.pipeline import ForeignNameError, read_inert


def naming(module, name):
    return io.BytesIO(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize("module", ["_loss", "sklearn._loss._loss"])
def test_the_loss_of_gradient_descent_is_read_under_the_module_of_any_release(module):
    """scikit-learn 1.8 writes the first, and 1.9 the second."""
    assert read_inert(naming(module, "CyHalfBinomialLoss")).__name__ == "CyHalfBinomialLoss"
    with pytest.raises(ForeignNameError):
        read_inert(naming(module, "CyHuberLoss"))
