"""Currency signs are dropped, never converted, so a column must keep to one currency."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from adclick.model.arrays import Bools

CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rp\.?|Rs\.?|kr\.?|zł|Kč)"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}


class ColumnCurrency:
    """The commonest currency of the first block that shows one is the column's."""

    def __init__(self) -> None:
        self.sign: str | None = None

    def foreign(self, text: Any) -> Bools:
        """Which cells show another currency."""
        found = pc.extract_regex(pc.utf8_normalize(text, "NFKC"), f"(?P<sign>{CURRENCY})")
        signs = pc.utf8_rtrim(pc.struct_field(found, "sign"), ".")
        for spelling, symbol in _SYMBOLS.items():
            signs = pc.if_else(pc.equal(signs, spelling), symbol, signs)
        if self.sign is None and (counts := signs.drop_null().value_counts().tolist()):
            self.sign = max(counts, key=lambda row: row["counts"])["values"]
        return np.asarray(pc.not_equal(signs, self.sign or "").fill_null(False))
