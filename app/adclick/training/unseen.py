"""What a model answers for a level that it has not seen: that of the average visitor's level."""

import numpy as np

from adclick.ingest.dataset import Dataset
from adclick.model.scorer import Parameters
from adclick.model.terms import Levels
from adclick.model.terms.term import Average, Values

# The pooled rare levels keep a weight of their own where they should hold this many clicks.
_FEWEST_POOLED_CLICKS = 10


def with_unseen_levels_averaged(
    parameters: Parameters, values: Values, data: Dataset, plain: bool
) -> Parameters:
    """The model with each category's unseen levels set to the mean of its known ones.

    The mean is over the rows, and is taken in every term that holds the category. Rare levels were
    pooled, and cannot be told from unseen ones. So where the pool is large, it stays as it was
    fitted, and is the better guide. In a plain model any pool does, as in scikit-learn.
    """
    terms, rate = list(parameters.terms), np.average(data.clicked, weights=data.weights)
    smallest_pool = 0 if plain else _FEWEST_POOLED_CLICKS / min(rate, 1 - rate)
    for place, levels in enumerate(terms):
        if not isinstance(levels, Levels) or levels.has_learned_pool:
            continue
        name, first_unseen = levels.inputs[0], levels.width - 1
        impressions = np.bincount(values[name], data.weights, len(levels.weights)).astype(float)
        known, pooled = np.split(impressions, [first_unseen])
        if pooled.sum() > smallest_pool or not known.any():
            terms[place] = levels.replacing(has_learned_pool=True)
            continue
        average = Average(
            shares=np.append(known / known.sum(), 0 * pooled),
            unseen=list(range(first_unseen, len(impressions))),
        )
        terms[:] = [t.averaging(name, average) if name in t.inputs else t for t in terms]
    return Parameters(intercept=parameters.intercept, terms=terms)
