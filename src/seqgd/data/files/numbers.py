"""Reading feature cells as numbers, with decimal marks, thousands separators and booleans."""

from collections.abc import Mapping, Sequence

import polars as pl

from seqgd.data.files.options import ReadOptions
from seqgd.data.table import MISSING, Place
from seqgd.data.text_columns import TextColumn
from seqgd.errors import InputError
from seqgd.utils.text import PLAIN_NUMBER, quoted

_GROUP_SPACE = "[ \u00a0\u202f\u2009'\u2019]"
_MIXED = pl.Struct({"number": pl.Float64, "text": pl.String})
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Null, pl.Date, pl.Datetime, pl.Time)
_OTHER_MARK = {".": ",", ",": "."}


def _grouped(separator: str, decimal: str = "") -> str:
    """Return the pattern of a number in groups of three digits. `decimal` allows a fraction."""
    fraction = f"(?:[{decimal}][0-9]*)?" if decimal else ""
    return f"^[+-]?[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+{fraction}$"


def _fractional(mark: str) -> str:
    """Return the pattern of a number with the decimal mark `mark`."""
    return f"^[+-]?(?:[0-9]+[{mark}][0-9]*|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


def mixed_column(numbers: pl.Series, text: pl.Series) -> pl.Series:
    """Return a column in which each cell is a stored number or text, as in a worksheet."""
    return pl.DataFrame({"number": numbers, "text": text}, schema=_MIXED.to_schema()).to_struct()


def text_of(column: pl.Series) -> pl.Series | None:
    """Return the cells that are text, or None if the column cannot hold any."""
    if column.dtype == _MIXED:
        return column.struct.field("text")
    return column if column.dtype == pl.String else None


def numbers_in(column: pl.Series) -> pl.Series:
    """Return the cells that are plainly numbers, with either decimal mark, and null for others."""
    if column.dtype == _MIXED:
        return column.struct.field("number")
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return pl.repeat(None, len(column), dtype=pl.Float64, eager=True)
    return column.cast(pl.Float64, strict=False)


def missing_numbers(na: Sequence[str]) -> list[float]:
    """Return the numbers among `na`. They mark a missing cell however it is written or stored."""
    return [float(word) for word in na if PLAIN_NUMBER.fullmatch(word.strip())]


def as_numbers(
    columns: Mapping[str, pl.Series],
    na: Mapping[str, Sequence[str]],
    place: Place,
    options: ReadOptions,
    delimiter: str | None,
) -> tuple[dict[str, pl.Series], dict[str, TextColumn], str | None]:
    """Return the columns as numbers, a description of those that hold words, and any decimal mark.

    A cell becomes null if it is no number, or if it is among the `na` of its column.
    """
    texts, stored, decimal = {}, {}, options.decimal
    for name, column in columns.items():
        if column.dtype == _MIXED:
            stored[name], column = column.struct.unnest().get_columns()
        if column.dtype in _TEXT_TYPES:
            text = column.cast(pl.String).str.strip_chars()
            text = text.str.replace_all("\N{MINUS SIGN}", "-", literal=True)
            texts[name] = _without_words(text, na[name], options.keep_case)
        elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            fault = f"holds {column.dtype.base_type()} values, not numbers"
            if column.dtype == pl.List:
                fault += " (lists are read only if they hold equally many numbers)"
            raise InputError(
                f"{place.of(0)}, column {quoted(name)} {fault}. Leave it out with `ignore`."
            )
    grouping = decimal is not None
    if decimal is None:
        decimal, grouping = _decimal_mark(texts, place, delimiter)
    parsed, worded = dict(columns), {}
    for name, text in texts.items():
        numbers, words = _parse(text, name, place, decimal or ".", grouping)
        if name in stored:
            numbers = stored[name].zip_with(stored[name].is_not_null(), numbers)
        if words is not None:
            cell = f"{place.of(int(words.arg_true()[0]))}, column {quoted(name)}"
            found, present = text.filter(words).unique(maintain_order=True), numbers.drop_nulls()
            sizes = len(found) + present.n_unique(), int(words.sum()) + len(present)
            worded[name] = TextColumn(name, cell, found.to_list(), *sizes)
        parsed[name] = numbers
    parsed = {name: _without_numbers(column, na[name]) for name, column in parsed.items()}
    return parsed, worded, decimal


def _without_words(text: pl.Series, na: Sequence[str], keep_case: bool) -> pl.Series:
    if not na:
        return text
    if keep_case:
        marked = text.is_in([word.strip() for word in na])
    else:
        marked = text.str.to_lowercase().is_in([word.strip().lower() for word in na])
    return text.set(marked.fill_null(False), None)


def _without_numbers(column: pl.Series, na: Sequence[str]) -> pl.Series:
    if not (marks := missing_numbers(na)) or column.dtype == pl.Boolean:
        return column
    column = column if column.dtype.is_float() else column.cast(pl.Float64)
    marked = column.is_in(pl.Series(marks).cast(column.dtype).implode())
    return column.set(marked.fill_null(False), None)


def _decimal_mark(
    texts: Mapping[str, pl.Series], place: Place, delimiter: str | None
) -> tuple[str | None, bool]:
    """Return the decimal mark that the cells prove, and whether the other marks thousands."""
    marked = {
        mark: {
            name: text
            for name, text in texts.items()
            if text.str.contains(mark, literal=True).any()
        }
        for mark in _OTHER_MARK
    }
    if marked["."] and marked[","]:
        for mark, other in _OTHER_MARK.items():
            both = _grouped(f"[{other}]", mark)
            for text in marked[other].values():
                if (text.str.contains(both) & text.str.contains(mark, literal=True)).any():
                    return mark, True
    doubtful = {}
    for mark in (",", ".") if delimiter == ";" else (".", ","):
        for name, text in marked[mark].items():
            fits = text.str.contains(_fractional(mark)) | text.str.contains(
                _grouped(_GROUP_SPACE, mark)
            )
            fits &= text.str.contains(mark, literal=True)
            if (fits & ~text.str.contains(_grouped(f"[{mark}]"))).any():
                return mark, False
            if fits.any() and mark not in doubtful:
                doubtful[mark] = name, int(fits.arg_true()[0])
    # Every marked number is like 1.234 or 1,234, so only the delimiter's custom is left to go by.
    customary = "," if delimiter == ";" else "."
    if (unusual := _OTHER_MARK[customary]) in doubtful:
        name, row = doubtful[unusual]
        raise _ambiguous(f"{place.of(row)}, column {quoted(name)}", texts[name][row], unusual)
    return customary if doubtful else None, False


def _parse(
    text: pl.Series, name: str, place: Place, decimal: str, grouping: bool
) -> tuple[pl.Series, pl.Series | None]:
    """Return the cells as numbers and, if any cell is a word, a mask of those cells."""
    numbers = _cast(text, decimal)
    if numbers.null_count() == text.null_count():
        return numbers, None
    lower = text.str.to_lowercase()
    missing = lower.is_in(MISSING).fill_null(True)
    if (missing | lower.is_in(["true", "false"])).all():
        return lower.replace_strict({"true": 1.0, "false": 0.0}, default=None).cast(float), None
    other = _OTHER_MARK[decimal]
    for separator in [_GROUP_SPACE, f"[{other}]"] if grouping else [_GROUP_SPACE]:
        joined = _cast(text.str.replace_all(separator, ""), decimal)
        numbers = joined.zip_with(text.str.contains(_grouped(separator, decimal)), numbers)
    faulty = numbers.is_null() & ~missing
    if not faulty.any():
        return numbers, None
    row = int(faulty.arg_true()[0])
    cell, value = f"{place.of(row)}, column {quoted(name)}", text[row : row + 1]
    if value.str.contains(_grouped(f"[{other}]")).any():
        raise _ambiguous(cell, text[row], other)
    if value.str.contains(_fractional(other)).any():
        raise InputError(
            f"{cell}: {quoted(text[row])} has the decimal mark {other!r}, but the file is read "
            f"with {decimal!r}. Use one mark throughout, and check `decimal`."
        )
    return numbers, faulty


def _cast(text: pl.Series, decimal: str) -> pl.Series:
    if decimal == ",":
        # The marks trade places, so that a point fails to parse as a comma otherwise would.
        text = text.str.replace_many([",", "."], [".", ","])
    return text.cast(pl.Float64, strict=False)


def _ambiguous(cell: str, text: str, mark: str) -> InputError:
    return InputError(
        f"{cell}: {quoted(text)} is ambiguous. Give `decimal={mark!r}` if it has a fraction, or "
        f"`decimal={_OTHER_MARK[mark]!r}` if it means {text.replace(mark, '')}."
    )
