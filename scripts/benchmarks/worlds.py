"""The worlds in which to choose ads. No setting of the policy is tuned on the held-out ones."""

from benchmarks.generated_world import GeneratedWorld
from benchmarks.play import World
from benchmarks.real_world import RealWorld
from benchmarks.shop_world import ShopWorld

TUNED: dict[str, World] = {
    "Steady taste": GeneratedWorld(first_impressions=5_000),
    "Taste changes halfway": GeneratedWorld(first_impressions=5_000, changes_at=50_000),
    "No first impressions": GeneratedWorld(),
    "Four features, one taste": GeneratedWorld(levels=(2, 4, 3, 5), sways=(0, 0, 0, 0), arrival=0),
    "Six features, two matter; 12 ads": GeneratedWorld(
        levels=(2, 4, 3, 5, 4, 6), sways=(0.5, 0.5, 0, 0, 0, 0), ads=12, arrival=0
    ),
    "An ad replaced each 5,000": GeneratedWorld(ads=6, arrival=0, replace_every=5_000),
    "Taste drifts": GeneratedWorld(arrival=0, drift=100_000),
    "The rate swings fourfold": GeneratedWorld(day=20_000),
    "0.5% click": GeneratedWorld(log_odds=-5.5, visitors=300_000),
    "Late clicks": GeneratedWorld(click_delay=5_000),
    "From a good export": GeneratedWorld(arrival=0, first_impressions=200_000, has_export=True),
    "From a stale export": GeneratedWorld(
        arrival=0, first_impressions=200_000, has_export=True, starts_stale=True
    ),
}
HELD_OUT: dict[str, World] = {
    "A number matters": GeneratedWorld(levels=(3, 1), sways=(0.3, 0.5), arrival=0, has_number=True),
    "40 ads in 5 topics, with values": GeneratedWorld(ads=40, arrival=0, topics=5),
    "50 regions; 20% click": GeneratedWorld(
        levels=(2, 50), sways=(0.3, 0.4), ads=5, log_odds=-1.4, arrival=0
    ),
}


def _columns(names: str) -> tuple[str, ...]:
    return tuple(names.split())


_BANK_NUMBERS = _columns("Age balance Day Duration Campaign Pdays Previous")
_BANK_CATEGORIES = _columns("Marital Education Default Housing Loan Contact Poutcome Subscribed")
_CRITEO_NUMBERS = tuple(f"I{number}" for number in range(1, 14))

REAL_TUNED: dict[str, World] = {
    "Bank, by job": RealWorld(
        file="bank.csv",
        hidden="Job",
        numbers=_BANK_NUMBERS,
        categories=(*_BANK_CATEGORIES, "Month"),
    ),
    "Avazu, by app category": RealWorld(
        file="avazu.csv",
        hidden="app_category",
        categories=_columns(
            "C1 banner_pos site_category app_domain device_type device_conn_type C18 C19 C21"
        ),
    ),
    "Criteo, by C17": RealWorld(file="criteo.tsv", hidden="C17", numbers=_CRITEO_NUMBERS),
    "Coupons, by occupation": RealWorld(
        file="coupons.csv",
        hidden="occupation",
        numbers=("temperature",),
        categories=_columns(
            "destination passanger weather time gender age maritalStatus has_children education "
            "income Bar CoffeeHouse CarryAway RestaurantLessThan20 Restaurant20To50"
        ),
    ),
}
REAL_HELD_OUT: dict[str, World] = {
    "Bank, by month": RealWorld(
        file="bank.csv",
        hidden="Month",
        numbers=_BANK_NUMBERS,
        categories=(*_BANK_CATEGORIES, "Job"),
    ),
    "Telecom, by customer category": RealWorld(
        file="churn.csv",
        hidden="custcat",
        numbers=_columns(
            "tenure age address income ed employ longmon tollmon equipmon cardmon wiremon"
        ),
    ),
    "Criteo, by C14": RealWorld(file="criteo.tsv", hidden="C14", numbers=_CRITEO_NUMBERS),
}
SHOP = "Revenue"

WORLDS = TUNED | HELD_OUT | REAL_TUNED | REAL_HELD_OUT
WORLDS[SHOP] = ShopWorld(ads=6, arrival=0, visitors=200_000, order_delay=20)
