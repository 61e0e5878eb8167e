"""The limits on a table's size. Each is far above real use."""

from adclick.errors import DataError

FILE_BYTES = 20 * 2**30
WORKBOOK_BYTES = 2 * 2**30
LINE_LENGTH = 4 * 2**20
COLUMNS = 5_000
DISTINCT_VALUES = 1_000_000


def check_size(what: str, size: float, limit: int) -> None:
    if size > limit:
        raise DataError(
            f"{what} is over the limit of {limit / 2**30:g} GiB. Read it from a database."
        )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise DataError(
            f"The table has {count:,} columns, over the limit of {COLUMNS:,}. "
            "Keep only those that you need."
        )
