"""An offer is a request's list of candidates. A site sends the same few again and again.

So what follows from the candidates alone is worked out once for each offer.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

from adclick.loop.policy.ads import Ad, ads_of
from adclick.model.names import Value
from adclick.model.scorer import Candidates, Scorer
from adclick.registry.card import Definition

Columns = Mapping[str, Sequence[Value]]

# These bound the memory: so many offers are kept, whose cells take up to so many characters.
_MOST_OFFERS = 256
_MOST_CHARACTERS = 4_000


class Offer:
    """The candidates by feature, and what one saved model makes of them. It never changes."""

    def __init__(self, model: Definition, scorer: Scorer, columns: Columns, count: int) -> None:
        self.columns = columns
        self.count = count
        self._model = model
        self._scorer = scorer

    @cached_property
    def candidates(self) -> Candidates:
        return self._scorer.read_candidates(self.columns, self.count)

    @cached_property
    def ads(self) -> tuple[Ad, ...]:
        return tuple(ads_of(self._model.features, self.columns, self.count))


class Offers:
    """The latest offers that were made to one saved model."""

    def __init__(self, model: Definition, scorer: Scorer) -> None:
        self._model = model
        self._scorer = scorer
        self._by_text: dict[str, Offer] = {}

    def of(self, columns: Columns, count: int) -> Offer:
        # As text, 1 and 1.0 differ, and a lookup takes one hash.
        text = f"{count} {columns}"
        offer = self._by_text.get(text)
        if offer is None:
            offer = Offer(self._model, self._scorer, columns, count)
            self._keep(text, offer)
        return offer

    def _keep(self, text: str, offer: Offer) -> None:
        if len(text) > _MOST_CHARACTERS:
            return
        if len(self._by_text) == _MOST_OFFERS:
            self._by_text.clear()
        self._by_text[text] = offer
