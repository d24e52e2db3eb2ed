"""Finding the header among the first rows of a text file or a worksheet."""

import re
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from seqgd.errors import InputError
from seqgd.utils.text import PLAIN_NUMBER, fold, tidy

HEAD_ROWS = 200
"""The header is looked for among this many rows."""

_COMMENT = re.compile(r"\s*(#|//)")


@dataclass(frozen=True)
class Record:
    """The cells of one row, which takes up lines `line` to `end`, counted from 1."""

    line: int
    end: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def comment(self) -> bool:
        return bool(self.cells and _COMMENT.match(self.cells[0]))

    @property
    def numbers(self) -> int:
        """The number of cells that hold a number."""
        return sum(map(_is_number, self.cells))

    @property
    def names(self) -> list[str]:
        """The cells as column names, without the `# ` that `numpy.savetxt` puts first."""
        names = [tidy(cell) for cell in self.cells]
        return [name.removeprefix("# ") for name in names[:1]] + names[1:]

    def holds(self, wanted: Collection[str]) -> int:
        """Return how many of the `wanted` names, which are folded, this row has."""
        return len(self._folded.intersection(wanted))

    @cached_property
    def _folded(self) -> set[str]:
        return {fold(name) for name in {*self.cells[1:], self.cells[0].strip().removeprefix("# ")}}


def _is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell.strip().replace(",", ".")))


def is_note(cells: Sequence[str]) -> bool:
    """Return whether a row is a comment. With more cells it is data, say of a task called "# 1"."""
    return len(cells) > 0 and cells[0].startswith("# ") and not "".join(cells[1:]).strip()


def find_header(
    records: Sequence[Record], wanted: Collection[str], line: int | None, source: str
) -> Record | None:
    """Return the row that names the columns, or None if `line` is 0.

    `wanted` are names that it should have. Whatever is above it is skipped, so a row there that
    could be data is an error.
    """
    records = [record for record in records if record.filled]
    if not records:
        raise InputError(f"{source} is empty.")
    if line == 0:
        return None
    if line is not None:
        for record in records:
            if record.line == line:
                return record
        raise InputError(f"{source}, line {line} is blank or absent. Check `header`.")
    header = _likeliest(records, wanted)
    if _could_be_data(header, wanted) or _recurs(header, records):
        raise InputError(
            f"{source} seems to have no header: line {header.line} looks like data. Give "
            "`header=0` and the label column's number, such as `label=1`, or name the columns with "
            f"`names`; or, if that line does name them, `header={header.line}`."
        )
    for record in records[: records.index(header)]:
        if not record.comment and record.numbers and record.filled >= max(2, header.filled - 1):
            _refuse_unless_detail(record, header, source)
    return header


def _likeliest(records: Sequence[Record], wanted: Collection[str]) -> Record:
    """Return the row with the most wanted names, or else the first that is about full."""

    def rank(record: Record) -> tuple[bool, int, int]:
        # An exported index has no name, and a title or a comment may mention a column.
        width = record.filled if record.cells[0].strip() else record.filled + 1
        return not (record.comment and record.cells[0].strip() != "#"), width, -record.line

    usual = statistics.median_high(record.filled for record in records[len(records) // 2 :])
    counts = [record.holds(wanted) for record in records]
    # A lone number is more likely a column's position than its name, and any row may hold it.
    by_position = len(wanted) == 1 and all(map(str.isdecimal, wanted))
    if (most := max(counts)) and not by_position:
        # Data may spell a name too, if the name is a number; the header has the most of them.
        best = [record for record, count in zip(records, counts, strict=True) if count == most]
        wide = [record for record in best if 2 * record.filled > usual]
        if wide or not all(record.filled == 1 for record in best):
            return max(wide or best, key=rank)
    plain = [record for record in records if not record.comment] or records
    full = (record for record in plain if record.filled >= max(usual - 1, min(usual, 2)))
    return next(full, plain[0])


def _could_be_data(header: Record, wanted: Collection[str]) -> bool:
    """Return whether the supposed header has so many numbers that it may be a row of data."""
    words = [name for name in wanted if not PLAIN_NUMBER.fullmatch(name)]
    if header.holds(words) or header.holds(wanted) == len(wanted) > 1:
        return False
    counting = [name for name in header.names if name.isdecimal()]
    if 2 < len(counting) < header.filled and counting == list(map(str, range(len(counting)))):
        return False  # These are pandas' default names, beside a label that was not found.
    return header.numbers > 0 and (
        bool(header.holds(wanted)) or 3 * header.numbers >= header.filled
    )


def _recurs(header: Record, records: Sequence[Record]) -> bool:
    """Return whether most of its words recur below in their columns, as those of data do."""
    below = [record.cells for record in records[records.index(header) :]]
    values = {cell for cells in below if cells != header.cells for cell in enumerate(cells)}
    words = [(j, name) for j, name in enumerate(header.cells) if name and not _is_number(name)]
    return 3 * len(values.intersection(words)) > 2 * len(words)


def _refuse_unless_detail(record: Record, header: Record, source: str) -> None:
    """Refuse a row above the header that looks like data, unless it is like `Rows,120`."""
    if record.filled == 2 < header.filled and record.numbers == 1:
        return
    raise InputError(
        f"{source}: line {header.line} looks like the header, but line {record.line} above it "
        f"looks like data. To skip everything above it, give `header={header.line}`."
    )
