"""A folder of part files, read as one table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from adclick.errors import DataError
from adclick.ingest.blocks import Block, Source
from adclick.text import counted


class Parts:
    def __init__(self, parts: Sequence[tuple[str, Source]]) -> None:
        self._parts, (first_name, first) = parts, parts[0]
        if other := next((name for name, part in parts if part.header != first.header), None):
            raise DataError(
                f"{first_name} and {other} have different headers, so the folder is not one "
                "table. Name one file, or give every part the same header."
            )
        self.header, self.locate = first.header, first.locate
        self.comma_separated = all(part.comma_separated for _, part in parts)
        self.description = f"{counted(len(parts), 'part')}, {first.description}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Lines are counted on from one part to the next."""
        last = 0
        for done, (_, part) in enumerate(self._parts):
            before = last
            for block in part.blocks(needed):
                last = before + int(block.lines[-1])
                yield replace(
                    block,
                    lines=before + block.lines,
                    share_read=(done + block.share_read) / len(self._parts),
                    misshapen={before + line: why for line, why in block.misshapen.items()},
                    totals=tuple(before + line for line in block.totals),
                )
