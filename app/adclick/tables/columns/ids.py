"""The column that says which rows belong together, such as those of one visitor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.model.arrays import Bools, Codes
from adclick.model.names import EMPTY_WORDS
from adclick.tables.blocks import Block
from adclick.tables.columns import known_names
from adclick.tables.header import Wanted, exported_places

Hashes = NDArray[np.uint64]

_PLACEHOLDERS = ["0", "-1", "na", "none", "anonymous", "guest", "unknown", "undefined", "(not set)"]
_FEWEST_IDS = 20


class IdColumns:
    """Reads the `chosen` column, or else all that are named as ids."""

    def __init__(self, header: Sequence[str], chosen: str | None) -> None:
        self.places = Wanted(chosen).places(header)[:1] if chosen else []
        self._header, self._chosen = header, bool(self.places)
        if not self._chosen:
            named = filter(known_names.is_id, header)
            self.places = [header.index(name) for name in named if header.count(name) == 1]
            self.places = sorted(set(self.places).difference(exported_places(header)))
        self._ids = {place: bytearray() for place in self.places}  # A bytearray grows in place.

    def add(self, block: Block) -> None:
        for place, ids in self._ids.items():
            ids.extend(_hashed(block.columns[place].text).data)

    def groups(self, keep: Bools) -> tuple[Codes | None, str | None]:
        """Returns a group code for each row to `keep`, and the name of the column used.

        Of several id columns, it takes the one with the largest groups: visitors, not orders.
        """
        found = []
        for place in self.places:
            ids = np.frombuffer(self._ids.pop(place), np.uint64)
            if (codes := _group_codes(ids if keep.all() else ids[keep], self._chosen)) is not None:
                found.append((codes, self._header[place].strip()))
        return min(found, key=lambda pair: pair[0].max()) if found else (None, None)


def _hashed(text: Any) -> Hashes:
    """Hashes each id to eight bytes, so that millions of them are never held as text."""
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    return np.asarray(pd.util.hash_array(text.to_numpy(zero_copy_only=False), categorize=False))


def _group_codes(ids: Hashes, chosen: bool) -> Codes | None:
    """Returns each row's group code, or None if a column that was not `chosen` forms no groups."""
    enough = len(ids) / 20
    if not chosen and _repeats(ids) <= enough:
        return None
    distinct, codes, rows = np.unique(ids, return_inverse=True, return_counts=True)
    # An id that stands for nobody fills far more rows than a visitor's does.
    suspect = np.isin(distinct, _hashed(pa.array(_PLACEHOLDERS))) | ((rows > enough) & (not chosen))
    nobody = suspect & (rows > 10 * np.median(rows))
    nobody |= np.isin(distinct, _hashed(pa.array(EMPTY_WORDS)))
    real = rows[~nobody]
    if not chosen and (len(real) < _FEWEST_IDS or real.sum() - len(real) <= enough):
        return None
    alone = nobody[codes]
    codes = (np.cumsum(~nobody) - 1)[codes]
    codes[alone] = len(real) + np.arange(alone.sum())
    return codes


def _repeats(ids: Hashes) -> int:
    """Returns a quick upper bound on how many rows repeat an id, from half of each hash."""
    ranked = ids.astype(np.uint32)
    ranked.sort()
    return int(np.count_nonzero(ranked[1:] == ranked[:-1]))
