"""The column that says which rows belong together, such as those of one visitor."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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
# A column that the user did not choose needs this many ids, and repeats in over one row of so many.
_FEWEST_IDS = 20
_ROWS_PER_REPEAT = 20
# An id that stands for nobody fills over this many times the rows of the median id.
_PLACEHOLDER_FACTOR = 10


class Groups(NamedTuple):
    """Each row's group, numbered from 0, and the column of ids. With no groups, both are None."""

    codes: Codes | None
    column: str | None


class IdColumns:
    """Reads the `chosen` column, or else all that are named as ids."""

    def __init__(self, header: Sequence[str], chosen: str | None) -> None:
        chosen_places = Wanted(chosen).places(header)[:1] if chosen else []
        self.places = chosen_places or _places_named_as_ids(header)
        self._header = header
        self._is_chosen = bool(chosen_places)
        self._ids = {place: bytearray() for place in self.places}  # A bytearray grows in place.

    def add(self, block: Block) -> None:
        for place, ids in self._ids.items():
            ids.extend(_hashed(block.columns[place].text).data)

    def groups(self, keep: Bools) -> Groups:
        """Returns the groups of the rows to `keep`.

        Of several id columns, it takes the one with the largest groups: visitors, not orders.
        """
        best = Groups(codes=None, column=None)
        for place in self.places:
            ids = np.frombuffer(self._ids.pop(place), np.uint64)
            codes = _group_codes(ids if keep.all() else ids[keep], self._is_chosen)
            if codes is None:
                continue
            if best.codes is None or codes.max() < best.codes.max():
                best = Groups(codes, self._header[place].strip())
        return best


def _places_named_as_ids(header: Sequence[str]) -> list[int]:
    exported = exported_places(header)
    places = []
    for place, name in enumerate(header):
        if known_names.is_id(name) and header.count(name) == 1 and place not in exported:
            places.append(place)
    return places


def _hashed(text: Any) -> Hashes:
    """Hashes each id to eight bytes, so that millions of them are never held as text."""
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    strings = text.to_numpy(zero_copy_only=False)
    return np.asarray(pd.util.hash_array(strings, categorize=False))


def _group_codes(ids: Hashes, is_chosen: bool) -> Codes | None:
    """Returns each row's group code, or None if a column that was not chosen forms no groups."""
    few_rows = len(ids) / _ROWS_PER_REPEAT
    if not is_chosen and _repeats(ids) <= few_rows:
        return None
    # `codes` has an entry for each row, and the other arrays one for each distinct id.
    distinct, codes, rows = np.unique(ids, return_inverse=True, return_counts=True)
    may_be_placeholder = _is_among(distinct, _PLACEHOLDERS)
    if not is_chosen:
        may_be_placeholder |= rows > few_rows
    is_placeholder = may_be_placeholder & (rows > _PLACEHOLDER_FACTOR * np.median(rows))
    is_placeholder |= _is_among(distinct, EMPTY_WORDS)

    is_real = ~is_placeholder
    real_ids = is_real.sum()
    repeats = rows[is_real].sum() - real_ids
    if not is_chosen and (real_ids < _FEWEST_IDS or repeats <= few_rows):
        return None

    # The real ids are numbered first. Each row with a placeholder is then a group of its own.
    is_alone = is_placeholder[codes]
    real_codes = np.cumsum(is_real) - 1
    codes = real_codes[codes]
    codes[is_alone] = real_ids + np.arange(is_alone.sum())
    return codes


def _is_among(ids: Hashes, words: Iterable[str]) -> Bools:
    return np.isin(ids, _hashed(pa.array(words)))


def _repeats(ids: Hashes) -> int:
    """Returns a quick upper bound on how many rows repeat an id, from half of each hash."""
    ranked = ids.astype(np.uint32)
    ranked.sort()
    return int(np.count_nonzero(ranked[1:] == ranked[:-1]))
