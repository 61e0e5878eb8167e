"""A saved model against a labelled file."""

from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores
from adclick.ingest.dataset import Dataset
from adclick.ingest.rows import MODEL_ADVICE
from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.ingest.table import read_table
from adclick.registry.version import Version


def evaluate_file(
    file: TableFile, model: Version, skip_bad_rows: bool, progress: Progress = no_progress
) -> tuple[Evaluation, Dataset]:
    card = model.card
    table = read_table(
        file,
        card.features,
        card.target,
        skip_bad_rows=skip_bad_rows,
        required=[feature.name for feature in card.features if not feature.accepts_null],
        advice=MODEL_ADVICE,
        progress=progress,
    )
    probabilities, _ = model.scorer.score_columns(table.features)
    return card.evaluate(Scores(probabilities, table.clicked), card.threshold, "file"), table
