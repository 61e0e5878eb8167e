"""The column that says which rows belong together, such as those of one visitor."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.ingest.blocks import Block
from adclick.ingest.header import Wanted, exported_places
from adclick.model.arrays import Bools, Codes
from adclick.model.names import EMPTY_WORDS, column_key

Hashes = NDArray[np.uint64]

_ID_NAME = re.compile(
    r"(full|hashed|unique|external)?(user|visitor|customer|client|member|person|session|order|row)?"
    r"((pseudo)?(id|uid|uuid|guid)|e?mails?(address|hash)?)"
    r"|(user|visitor|customer|order)(key|no|number|name|hash)?"
)
_PLACEHOLDERS = ["0", "-1", "na", "none", "anonymous", "guest", "unknown", "undefined", "(not set)"]
_FEWEST_IDS = 20
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


def is_id_name(column: str) -> bool:
    return bool(_ID_NAME.fullmatch(column_key(column)))


class IdColumns:
    """The `chosen` column, or else, to `find` one, those named as a person's or a row's id."""

    def __init__(self, header: Sequence[str], chosen: str | None, find: bool) -> None:
        self.places = Wanted(chosen).places(header)[:1] if chosen else []
        self._header, self._chosen = header, bool(self.places)
        if find and not self._chosen:
            named = filter(is_id_name, header)
            self.places = [header.index(name) for name in named if header.count(name) == 1]
            self.places = [place for place in self.places if place not in exported_places(header)]
        self._ids = {place: bytearray() for place in self.places}  # grows in place
        # On a core of its own, since it takes as long as reading all the other columns.
        self._hasher = ThreadPoolExecutor(1)
        self._pending = self._hasher.submit(lambda: None)

    def add(self, block: Block) -> None:
        self._pending.result()
        self._pending = self._hasher.submit(self._hash, block)

    def _hash(self, block: Block) -> None:
        for place, ids in self._ids.items():
            ids.extend(hashed(block.columns[place].text).data)

    def groups(self, keep: Bools) -> tuple[Codes | None, str | None]:
        """Of several id columns, the one with the largest groups: a visitor's, not an order's."""
        self._pending.result()
        self._hasher.shutdown()
        found = []
        for place in self.places:
            ids = np.frombuffer(self._ids.pop(place), np.uint64)
            if (codes := group_codes(ids if keep.all() else ids[keep], self._chosen)) is not None:
                found.append((codes, self._header[place].strip()))
        return min(found, key=lambda pair: pair[0].max()) if found else (None, None)


def hashed(text: Any) -> Hashes:
    """Eight bytes for each id, so that millions of them are never held as text."""
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1).astype(np.intp)
    content = data.to_pybytes() + bytes(8)
    word_at = np.ndarray(len(content) - 7, np.uint64, content, strides=(1,))
    hashes = np.zeros(len(text), np.uint64)
    rows, starts, left = np.arange(len(text)), bounds[:-1], np.diff(bounds)
    while len(rows):
        mixed = hashes[rows] ^ (word_at[starts] & _FIRST_BYTES.take(left, mode="clip"))
        for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed *= odd
            mixed ^= mixed >> 32
        hashes[rows] = mixed
        longer = left > 8
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return hashes


def group_codes(ids: Hashes, chosen: bool) -> Codes | None:
    """A code for each row. None where the user has not `chosen` the column, and it is no group."""
    enough = len(ids) / 20
    if not chosen and _repeats(ids) <= enough:
        return None
    distinct, codes, rows = np.unique(ids, return_inverse=True, return_counts=True)
    # An id that stands for nobody fills far more rows than a visitor's does.
    suspect = np.isin(distinct, hashed(pa.array(_PLACEHOLDERS))) | ((rows > enough) & (not chosen))
    nobody = suspect & (rows > 10 * np.median(rows))
    nobody |= np.isin(distinct, hashed(pa.array(EMPTY_WORDS)))
    real = rows[~nobody]
    if not chosen and (len(real) < _FEWEST_IDS or real.sum() - len(real) <= enough):
        return None
    alone = nobody[codes]
    codes = (np.cumsum(~nobody) - 1)[codes]
    codes[alone] = len(real) + np.arange(alone.sum())
    return codes


def _repeats(ids: Hashes) -> int:
    """Spares a column of unique ids the full count. Half a hash can only overstate them."""
    ranked = ids.astype(np.uint32)
    ranked.sort()
    return int(np.count_nonzero(ranked[1:] == ranked[:-1]))
