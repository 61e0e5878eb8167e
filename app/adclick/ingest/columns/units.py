"""The units that a number may be written with: a length of time, or a currency."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools, Floats

# Each unit's length in seconds, and its spellings.
_UNITS = {86400: "d|days?", 3600: "h|hrs?|hours?", 60: "m|mins?|minutes?", 1: "s|secs?|seconds?"}
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rp\.?|Rs\.?|kr\.?|zł|Kč)"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}


def read_minutes(text: Any, decimal: str, among_durations: bool) -> Floats:
    """NaN where a cell is no duration. `5m` may be five million, unless it is `among_durations`."""
    text = pc.replace_substring_regex(
        text, r"(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?$", rf"\1h \2m \3{decimal}\4s"
    )
    units = "".join(
        rf"(?:(?P<of{length}>\d+(?:[{decimal}]\d*)?) ?(?:{names}),? ?)?"
        for length, names in _UNITS.items()
    )
    parts = pc.extract_regex(pc.utf8_lower(text), f"^(?P<minus>-?)(?:pt)?{units}$")
    minus, *counts = (part.fill_null("") for part in parts.flatten())
    seconds, found = np.zeros(len(text)), np.zeros(len(text), dtype=bool)
    for length, count in zip(_UNITS, counts, strict=True):
        found |= np.asarray(pc.not_equal(count, ""))
        digits = pc.utf8_lpad(pc.replace_substring(count, ",", "."), 1, "0")
        seconds += length * np.asarray(digits.cast(pa.float64()))
    maybe_millions = np.asarray(pc.match_substring_regex(text, r"^-?[\d.,]+ ?[mM]$"))
    if not among_durations and maybe_millions[found].all():
        found[:] = False
    return np.where(found, np.where(pc.equal(minus, "-"), -seconds, seconds) / 60, np.nan)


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
