"""Delete this file once its importers name `predict.py`."""

from adclick.bulk.predict import Scoring

__all__ = ["Scoring"]
