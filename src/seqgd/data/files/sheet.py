"""A file's columns before any has a role: what text, xlsx and Parquet have in common."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from seqgd.data.table import Place
from seqgd.errors import InputError
from seqgd.utils.limits import MAX_FILE_COLUMNS
from seqgd.utils.text import counted, tidy


@dataclass(frozen=True)
class Sheet:
    """Columns called `names`, in which "" is a column with no name.

    `load(numeric)` gives the rows and where each came from. It may parse the columns at those
    positions as numbers, and leaves all others as they are stored, so that `007` stays `007`.
    The rows are the same whatever `numeric` is.
    """

    source: str
    names: list[str]
    load: Callable[[Collection[int]], tuple[pl.DataFrame, Place]]
    header_line: int | None = None  # 0 if there is no header, and None if it is not in a line
    delimiter: str | None = None
    groups: Mapping[str, range] = field(default_factory=dict)
    """The columns that each column of lists became."""
    index: Collection[str] = ()
    """The names of columns that the file marks as a pandas index."""
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns that the file declares to be categorical, each with its levels in their order."""
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The columns whose codes have value labels, each with the label of a code by its text."""

    @property
    def headerless(self) -> bool:
        return self.header_line == 0 and not any(self.names)


def with_names(found: Sequence[str], given: Sequence[str], source: str) -> list[str]:
    """The option `names` in the place of those `found`, if it is given."""
    if given and len(given) != len(found):
        raise InputError(
            f"`names` has {counted(len(given), 'name')}, but {source} has "
            f"{counted(len(found), 'column')}. Name every column, and check `delimiter`."
        )
    return list(map(tidy, given) if given else found)


def check_column_count(count: int, source: str) -> None:
    if count > MAX_FILE_COLUMNS:
        raise InputError(
            f"{source} has {count:,} columns, and the limit for a table is {MAX_FILE_COLUMNS:,}. "
            "Use .npz or svmlight for wider data."
        )


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True)
    return column.is_null()


def without_blank_rows(frame: pl.DataFrame, place: Place) -> tuple[pl.DataFrame, Place]:
    blank = pl.repeat(True, frame.height, eager=True)
    for column in frame.iter_columns():
        blank &= is_blank(column)
        if not blank.any():
            return frame, place
    lines, skipped = np.asarray(place.lines), blank.to_numpy()
    place = replace(place, lines=lines[~skipped], blank_lines=lines[skipped].tolist())
    return frame.filter(~blank), place
