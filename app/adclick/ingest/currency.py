"""Currency signs are dropped, never converted, so a column must keep to one currency."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools

CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rp\.?|Rs\.?|kr\.?|zł|Kč)"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}


def signs_in(text: Any) -> Any:
    """Each cell's currency sign, or null."""
    found = pc.extract_regex(pc.utf8_normalize(text, "NFKC"), f"(?P<sign>{CURRENCY})")
    return pc.utf8_rtrim(pc.struct_field(found, "sign"), ".")


class ColumnCurrency:
    """The commonest currency of the first block that shows one is the column's."""

    def __init__(self) -> None:
        self.sign: str | None = None

    def foreign(self, signs: Any) -> Bools:
        counts = {row["values"]: row["counts"] for row in signs.drop_null().value_counts().tolist()}
        if self.sign is None and counts:
            votes: Counter[str] = Counter()
            for sign, count in counts.items():
                votes[_symbol(sign)] += count
            self.sign = votes.most_common(1)[0][0]
        others = [sign for sign in counts if _symbol(sign) != self.sign]
        return np.asarray(pc.is_in(signs, pa.array(others, signs.type)))


def _symbol(sign: str) -> str:
    return _SYMBOLS.get(sign, sign)
