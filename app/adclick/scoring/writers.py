"""Writing a table block by block as CSV, xlsx or Parquet. No text in it runs as a formula."""

import gzip
import io
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import xlsxwriter

from adclick.background import mapped_in_parallel
from adclick.errors import DataError
from adclick.files import refuse_url, replacing
from adclick.tables.blocks import Cells
from adclick.tables.source import Progress
from adclick.text import unused_name

# Each block holds some rows, as one Cells for each column.
Blocks = Iterable[Sequence[Cells]]
Writer = Callable[[BinaryIO, list[str], Blocks], None]

WORKBOOK_ROWS = 1_048_576
_SLICE_ROWS = 5_000
_WORKBOOK_CELL_LENGTH = 32_767
_WORKBOOK_DIGITS = 15
_WORKBOOK_STYLES = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NEEDS_QUOTES = r'[",;\t\r\n]'
# Cells such as -5%, +$3 and -- start like formulas, but are harmless.
_NUMBER = r"^\s*[-+]\p{Sc}?[\d.,\x{a0} ]*([eE][-+]?\d+)?\s*[%\p{Sc}]?\s*$|^\s*--\s*$"
# This matches a number such as 35, 1.50 or 1,234.5, but no code with leading zeros.
_SPELLED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?")
_SWAP_SIGNS = str.maketrans(".,", ",.")


class _Styled(NamedTuple):
    """A workbook's value, and the number format that shows it as the table did."""

    value: Any
    style: str | None = None


def write_table(
    path: Path | None, header: list[str], blocks: Blocks, mode: int = 0o666, decimal: str = "."
) -> None:
    """Writes the table in the format of the path's ending, whole or not at all.

    With no path, it writes CSV to standard output. `decimal` is the sign with which the cells' text
    spells numbers, which a workbook then holds as numbers.
    """
    if path is None:
        _write_csv(sys.stdout.buffer, header, blocks)
        return
    refuse_url(path, "The output")  # This comes first, or a URL's ending would get the blame.
    write = _writer_for(path, decimal)
    try:
        with replacing(path, mode) as draft, draft.open("wb") as file:
            write(file, header, blocks)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from error


def _writer_for(path: Path, decimal: str) -> Writer:
    writers: dict[str, Writer] = {
        ".csv": _write_csv,
        ".csv.gz": _write_gzipped_csv,
        ".xlsx": partial(_write_workbook, decimal=decimal),
        ".parquet": _write_parquet,
    }
    for ending, writer in writers.items():
        if path.name.lower().endswith(ending):
            return writer
    raise DataError(f"The output's name must end in one of {', '.join(writers)}.")


def is_workbook(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".xlsx"


def in_slices(blocks: Blocks, rows: int, progress: Progress) -> Iterator[list[Cells]]:
    """Cuts the blocks short and tells the share of `rows` written, as a workbook writes slowly."""
    written = 0
    for block in blocks:
        length = len(block[0].values)
        for start in range(0, length, _SLICE_ROWS):
            progress("Writing", (written + start) / rows)
            yield [Cells(cells.values[start : start + _SLICE_ROWS]) for cells in block]
        written += length
    progress("Saving", None)


def check_workbook_rows(rows: int) -> None:
    if rows >= WORKBOOK_ROWS:
        raise DataError(
            f"A workbook holds {WORKBOOK_ROWS - 1:,} rows below its header, and this table has "
            "more. Write a .csv or .parquet file."
        )


def _write_csv(file: BinaryIO | gzip.GzipFile, header: list[str], blocks: Blocks) -> None:
    rest = iter(blocks)
    first = list(islice(rest, 1))  # A fault in the first block then leaves no lone header.
    header_block = [Cells([name]) for name in header]
    every_block = chain([header_block], first, rest)
    for lines in mapped_in_parallel(_csv_lines, every_block):
        file.write(lines)


def _write_gzipped_csv(file: BinaryIO, header: list[str], blocks: Blocks) -> None:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed:
        _write_csv(packed, header, blocks)


def _csv_lines(block: Sequence[Cells]) -> bytes:
    columns = [_csv_cells(column.text) for column in block]
    lines = pc.binary_join_element_wise(*columns, ",")
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _csv_cells(text: Any) -> Any:
    """Returns the cells, quoted where they need it, and with an apostrophe before a formula."""
    # Arrow's own writer quotes every string or none.
    needs_care = pc.match_substring_regex(text, f"{_FORMULA}|{_NEEDS_QUOTES}")
    if not pc.any(needs_care).as_py():
        return text
    text = _defused(text)
    escaped = pc.replace_substring(text, '"', '""')
    in_quotes = pc.binary_join_element_wise('"', escaped, '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), in_quotes, text)


def _defused(text: Any) -> Any:
    starts_like_formula = pc.match_substring_regex(text, _FORMULA)
    is_harmless = pc.match_substring_regex(text, _NUMBER)
    is_formula = pc.and_not(starts_like_formula, is_harmless)
    with_apostrophe = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(is_formula, with_apostrophe, text)


def _write_parquet(file: BinaryIO, header: list[str], blocks: Blocks) -> None:
    names: list[str] = []
    for name in header:
        names.append(unused_name(name, names))

    tables = (_arrow_table(block, names) for block in blocks)
    # A folder's parts may differ in their types, and a file's are fixed with its first row. So each
    # run of one schema is written apart, and the runs are then joined.
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        runs: list[Path] = []
        for schema, run in groupby(tables, key=lambda table: table.schema):
            path = Path(scratch, f"{len(runs)}.parquet")
            _write_tables(path, schema, run)
            runs.append(path)
        if len(runs) == 1:
            with runs[0].open("rb") as whole:
                shutil.copyfileobj(whole, file)
        else:
            _join_runs(file, runs, names)


def _join_runs(file: BinaryIO, runs: Sequence[Path], names: list[str]) -> None:
    """Writes the runs as one Parquet file, in which each column has a type that holds them all."""
    types = {}
    for name in names:
        read_parts = partial(_stored, runs, name)
        types[name] = common_type(read_parts)
    schema = pa.schema(types)
    _write_tables(file, schema, _converted(runs, schema))


def _arrow_table(block: Sequence[Cells], names: list[str]) -> Any:
    # A workbook's column may mix types, which Parquet's may not.
    columns = [cells.text if isinstance(cells.values, list) else cells.values for cells in block]
    return pa.table(columns, names)


def common_type(parts: Callable[[], Iterable[Any]]) -> Any:
    """Returns an Arrow type that holds all of a column's parts unchanged, or else the string type.

    `parts` gives the arrays anew at each call, since they may not fit in memory together.
    """
    schemas = {pa.schema({"column": part.type}) for part in parts()}
    if not schemas:
        return pa.string()
    try:
        widest = pa.unify_schemas(list(schemas), promote_options="permissive").types[0]
        for part in parts():
            part.cast(widest)  # This raises where a float would round a long id.
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return pa.string()
    return widest


def as_type(values: Any, wanted: Any) -> Any:
    """Casts an Arrow array. As text, its values are spelled as in a CSV file."""
    needs_text = wanted == pa.string() and values.type != wanted
    return Cells(values).text if needs_text else values.cast(wanted)


def _write_tables(file: BinaryIO | Path, schema: Any, tables: Iterable[Any]) -> None:
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write(table)


def _batches(runs: Sequence[Path], names: list[str]) -> Iterator[Any]:
    for run in runs:
        with pyarrow.parquet.ParquetFile(run) as stored:
            yield from stored.iter_batches(columns=names)


def _stored(runs: Sequence[Path], name: str) -> Iterator[Any]:
    return (batch.column(name) for batch in _batches(runs, [name]))


def _converted(runs: Sequence[Path], schema: Any) -> Iterator[Any]:
    for batch in _batches(runs, schema.names):
        columns = [as_type(batch.column(field.name), field.type) for field in schema]
        yield pa.table(columns, schema=schema)


def _write_workbook(file: BinaryIO, header: list[str], blocks: Blocks, decimal: str) -> None:
    # On a full disk, xlsxwriter abandons its scratch files, and an open zip that fails again later.
    packed = io.BytesIO()
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            _pack_workbook(packed, scratch, header, _workbook_rows(blocks, decimal))
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # This is the OSError that it wraps.
    file.write(packed.getbuffer())


def _pack_workbook(
    file: BinaryIO, scratch: str, header: list[str], rows: Iterable[Sequence[_Styled]]
) -> None:
    options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
    with xlsxwriter.Workbook(file, {**options, "tmpdir": scratch}) as workbook:
        sheet = workbook.add_worksheet()
        format_of = cache(lambda style: workbook.add_format({"num_format": style}))
        sheet.set_column(0, len(header) - 1, 19)
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(header):
            sheet.write_string(0, column, name)
        for number, row in enumerate(rows, start=1):
            check_workbook_rows(number)
            for column, (value, style) in enumerate(row):
                if not isinstance(value, str):
                    sheet.write(number, column, value, format_of(style) if style else None)
                elif len(value) > _WORKBOOK_CELL_LENGTH:
                    raise DataError(
                        f"A cell in row {number + 1:,} is longer than a workbook allows. "
                        "Write a .csv or .parquet file."
                    )
                elif value:
                    sheet.write_string(number, column, value)


def _workbook_rows(blocks: Blocks, decimal: str) -> Iterator[tuple[_Styled, ...]]:
    for block in blocks:
        # Cells that are stored as numbers are spelled with a point in any table.
        columns = [
            _workbook_values(cells, "." if cells.are_numbers else decimal) for cells in block
        ]
        yield from zip(*columns, strict=True)


def _workbook_values(cells: Cells, decimal: str) -> list[_Styled]:
    """Returns numbers and dates where a workbook would show them unchanged, and otherwise text."""
    from_workbook = isinstance(cells.values, list)
    values = cells.values if from_workbook else cells.values.to_pylist()
    kept = []
    for value, text in zip(values, cells.text.to_pylist(), strict=True):
        is_finite_float = type(value) is float and math.isfinite(value)
        if is_finite_float or isinstance(value, bool | date | time):
            kept.append(_Styled(value, _WORKBOOK_STYLES.get(type(value))))
        elif from_workbook and isinstance(value, str):
            kept.append(_Styled(text))
        else:
            kept.append(_number_or_text(text, decimal))
    return kept


def _number_or_text(text: str, decimal: str) -> _Styled:
    """Returns the number that the text spells, unless a workbook would lose some of it."""
    spelled = text.translate(_SWAP_SIGNS) if decimal == "," else text
    if not _SPELLED_NUMBER.fullmatch(spelled):
        return _Styled(text)
    bare = spelled.replace(",", "")
    number = float(bare)
    _, _, fraction = bare.partition(".")
    # A program prints a float with up to 17 digits. Any other number so long is an id.
    is_printed_float = fraction not in ("", "0") and repr(number) == bare
    if len(bare) > _WORKBOOK_DIGITS and not is_printed_float:
        return _Styled(text)

    # The usual format would drop the groups' signs, and the last zero of 1.50.
    is_grouped = bare != spelled
    if not is_grouped and not fraction.endswith("0"):
        return _Styled(number)
    style = "#,##0" if is_grouped else "0"
    if fraction:
        style += "." + "0" * len(fraction)
    return _Styled(number, style)
