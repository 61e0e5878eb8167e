"""Train an ad-click model on a table and serve it over HTTP."""

from typing import TYPE_CHECKING

from adclick.errors import AdclickError

if TYPE_CHECKING:
    from adclick.library import Model, declare, load, retrain, train

__all__ = ["AdclickError", "Model", "declare", "load", "retrain", "train"]


def __getattr__(name: str) -> object:
    """Imports the library on first use, so that the service and `--help` never wait for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'adclick' has no attribute {name!r}")
    from adclick import library

    return getattr(library, name)


def __dir__() -> list[str]:
    return __all__
