"""A world in which some clicks lead to an order, and the ads that draw clicks sell less."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.generated_world import GeneratedAudience, GeneratedWorld
from benchmarks.play import Round

_ORDER_RATE = 0.1
# The standard deviations of logarithms: of the ads' order rates, and of one order's value.
_SPREAD_OF_RATES = 0.4
_SPREAD_OF_ORDERS = 0.7


@dataclass(frozen=True)
class ShopWorld(GeneratedWorld):
    def audience(self, seed: int) -> "ShopAudience":
        return ShopAudience(self, seed)


class ShopAudience(GeneratedAudience):
    """An order has the mean value 1."""

    def __init__(self, world: ShopWorld, seed: int) -> None:
        super().__init__(world, seed)
        log_clicks = np.log(super().round_at(0, 2000).chances.mean(axis=0))
        noise = self._generator.normal(0, _SPREAD_OF_RATES, world.ads)
        self._order_rates = _ORDER_RATE * np.exp(log_clicks.mean() - log_clicks + noise)

    def round_at(self, start: int, count: int) -> Round:
        buys = self._generator.random((count, 1)) < self._order_rates
        mean_of_logarithm = -(_SPREAD_OF_ORDERS**2) / 2
        spent = self._generator.lognormal(mean_of_logarithm, _SPREAD_OF_ORDERS, (count, 1))
        during = super().round_at(start, count)
        return replace(during, values=self._order_rates, orders=buys * spent)
