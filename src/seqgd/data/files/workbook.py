"""Excel workbooks (.xlsx)."""

import re
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from seqgd.data.files.header import HEAD_ROWS, Record, find_header
from seqgd.data.files.numbers import mixed_column
from seqgd.data.files.options import ReadOptions
from seqgd.data.files.sheet import Sheet, with_names, without_blank_rows
from seqgd.data.files.storage import CHUNK, parsing
from seqgd.data.table import Place
from seqgd.errors import InputError
from seqgd.utils.limits import MAX_DECOMPRESSED_BYTES
from seqgd.utils.text import Lookup, listed, quoted

_CELL_BYTES = 32
_BLANK_CAUSES = (
    " In a workbook, merged cells are empty but for the first, and so are formulas that were saved"
    " without their values: unmerge and fill those, or save it from a spreadsheet program."
)
_COLUMN = re.compile(rb"""\sr=["']([A-Za-z]{1,7})[0-9]""")
_ROW = re.compile(rb"""\sr=["'][A-Za-z]*([0-9]{1,12})""")


def open_workbook(
    data: bytes,
    archive: zipfile.ZipFile,
    source: str,
    options: ReadOptions,
    wanted: Collection[str],
) -> Sheet:
    import fastexcel

    with parsing(source, "xlsx"):
        for member in archive.namelist():
            _check_extent(archive, member, source)
        book = fastexcel.read_excel(data)
        title, text = _choose_sheet(book, source, options, wanted)
    if len(book.sheet_names) > 1:
        source = f"{source}, sheet {quoted(title)}"
    header = find_header(_head(text, options), wanted, options.header_line, source)
    skip = 0 if header is None else header.end

    def load(numeric: Collection[int]) -> tuple[pl.DataFrame, Place]:
        with parsing(source, "xlsx"):
            # fastexcel rounds numbers when it reads them as text, and parses text when it reads
            # floats. Read as booleans, only the cells that are stored as numbers have a value.
            floats, booleans = _cells(book, title, "float"), _cells(book, title, "boolean")
        place = Place(source, "row", range(skip + 1, text.height + 1), True, _BLANK_CAUSES)
        frame, place = without_blank_rows(text[skip:], place)
        rows, columns = np.asarray(place.lines, dtype=np.int64) - 1, frame.get_columns()
        for j in numeric:
            stored = booleans.to_series(j).gather(rows).is_not_null()
            columns[j] = _mixed(columns[j], floats.to_series(j).gather(rows), stored)
        return pl.DataFrame(columns), place

    names = with_names([""] * text.width if header is None else header.names, options.names, source)
    return Sheet(source, names, load, 0 if header is None else header.line)


def _cells(book: Any, title: str, dtype: str) -> pl.DataFrame:
    """Return all cells of a worksheet, converted to `dtype`."""
    sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype)
    frame: pl.DataFrame = sheet.to_polars()
    return frame


def _mixed(text: pl.Series, floats: pl.Series, stored: pl.Series) -> pl.Series:
    """Return a column that keeps the cells `stored` as numbers apart from those typed as text."""
    if (stored | text.is_null()).all():
        return floats.alias(text.name)
    return mixed_column(floats.set(~stored, None), text.set(stored, None)).alias(text.name)


def _head(text: pl.DataFrame, options: ReadOptions) -> list[Record]:
    rows = text.head(min(text.height, HEAD_ROWS + (options.header or 0))).iter_rows()
    return [Record(line, line, [cell or "" for cell in row]) for line, row in enumerate(rows, 1)]


def _choose_sheet(
    book: Any, source: str, options: ReadOptions, wanted: Collection[str]
) -> tuple[str, pl.DataFrame]:
    """Return the sheet that was asked for, or else the only one that can hold the table."""
    titles = book.sheet_names
    if options.sheet is not None:
        if (index := Lookup(titles).find(options.sheet)) is None:
            raise InputError(
                f"{source} has no sheet {quoted(options.sheet)}. `sheet` may be {listed(titles)}."
            )
        titles = [titles[index]]
    sheets = {title: _cells(book, title, "string") for title in titles}
    filled = [title for title in titles if sheets[title].height] or titles[:1]
    fitting = [
        title
        for title in filled
        if any(row.filled > 1 and row.holds(wanted) for row in _head(sheets[title], options))
    ]
    choices = fitting or filled
    if len(choices) > 1:
        raise InputError(f"{source} has the sheets {listed(choices)}. Choose one with `sheet`.")
    return choices[0], sheets[choices[0]]


def _check_extent(archive: zipfile.ZipFile, member: str, source: str) -> None:
    """Refuse a worksheet whose full grid would pass the limit on decompressed size.

    A sheet is held as a full grid, so one far-off cell in a tiny file could ask for 500 GB. Reading
    every member here also checks it against the size that the archive states.
    """
    rows, columns, tail = 0, 0, b""
    with archive.open(member) as stream:
        while chunk := stream.read(CHUNK):
            chunk = tail + chunk
            tail = chunk[-32:]
            if "worksheets/" in member.lower():
                rows = max([rows, *map(int, set(_ROW.findall(chunk)))])
                columns = max([columns, *map(_column_number, set(_COLUMN.findall(chunk)))])
    if rows * columns * _CELL_BYTES > MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"{source} has a sheet that reaches {rows:,} rows and {columns:,} columns, past the "
            "limit on decompressed size. Delete stray cells, or export the table as CSV."
        )


def _column_number(letters: bytes) -> int:
    """Return the number of a spreadsheet's column: 1 for A, and 27 for AA."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters.upper()[::-1]))
