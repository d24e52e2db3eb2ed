"""Lines of a text file or a worksheet that have the shape of data, but are headers or totals."""

import math
import warnings

import numpy as np
import polars as pl

from seqgd.data.files.numbers import numbers_in, text_of
from seqgd.data.files.sheet import Sheet
from seqgd.data.table import Place
from seqgd.errors import SeqgdWarning
from seqgd.utils.arrays import Ints
from seqgd.utils.text import fold, quoted

_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "ergebnis"}


def data_rows(sheet: Sheet, frame: pl.DataFrame, place: Place) -> Ints | None:
    """Return the rows without repeated headers and a closing total, or None if there are none."""
    if sheet.header_line is None or frame.height == 0:
        return None
    odd = _repeated_headers(sheet, frame, place) + _closing_total(frame, place)
    return np.delete(np.arange(frame.height), odd) if odd else None


def warn_of_blank_rows(place: Place) -> None:
    """Warn of skipped blank rows at prediction, since they shift the predictions after them."""
    assert place.lines is not None
    inner = [line for line in place.blank_lines if place.lines[0] < line < place.lines[-1]]
    if inner:
        _warn(
            f"{place.source}, {place.unit} {inner[0]}{_and_more(len(inner))} has only empty cells "
            "and is skipped, so it gets no prediction, and later ones move up. To match them with "
            "their rows, copy an id with `keep`."
        )


def _repeated_headers(sheet: Sheet, frame: pl.DataFrame, place: Place) -> list[int]:
    """Return the rows that repeat the header, as they do in files that were joined end to end."""
    named = [j for j, name in enumerate(sheet.names) if name]
    texts = ((j, text_of(frame.to_series(j))) for j in reversed(named))
    j, probe = next(((j, text) for j, text in texts if text is not None), (0, None))
    if len(named) < 2 or probe is None:
        return []
    alike = probe.str.strip_chars().str.to_lowercase() == sheet.names[j].lower()
    suspects = np.flatnonzero(alike.fill_null(False).to_numpy())
    for j in named:
        if len(suspects) and (text := text_of(frame.to_series(j))) is not None:
            same = [fold(cell or "") == fold(sheet.names[j]) for cell in text.gather(suspects)]
            suspects = suspects[same]
        elif len(suspects):
            name = numbers_in(pl.Series([sheet.names[j]])).fill_null(math.nan)[0]
            suspects = suspects[numbers_in(frame.to_series(j)).to_numpy()[suspects] == name]
    if len(suspects):
        first = place.of(int(suspects[0]))
        _warn(f"{first}{_and_more(len(suspects))} repeats the header, and is skipped.")
    return list(suspects.tolist())


def _closing_total(frame: pl.DataFrame, place: Place) -> list[int]:
    """Return the last row if it alone is called "Total", and a column adds up to it."""
    last, columns = frame.height - 1, frame.iter_columns()
    texts = (text for text in map(text_of, columns) if text is not None and text[last])
    called = next((text for text in texts if fold(text[last]).rstrip(":") in _TOTALS), None)
    if last < 2 or called is None or (called == called[last]).sum() > 1:
        return []

    def adds_up(column: pl.Series) -> bool:
        numbers = numbers_in(column)
        total = numbers[last]
        return bool(total) and math.isclose(total, float(numbers[:last].sum()), rel_tol=1e-4)

    row = f"{place.of(last)}, the last row, is called {quoted(called[last])}"
    if any(map(adds_up, frame.iter_columns())):
        _warn(f"{row} and holds the total of those above it, so it is skipped.")
        return [last]
    _warn(f"{row}, and is read as data. If it is a total, delete it.")
    return []


def _and_more(count: int) -> str:
    return f" (like {count - 1:,} more)" if count > 1 else ""


def _warn(message: str) -> None:
    warnings.warn(message, SeqgdWarning, stacklevel=2)
