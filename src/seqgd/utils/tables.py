"""Sentences and small tables, for a terminal or a notebook. Users' text is shown, never obeyed."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING

from seqgd.utils.text import printable

if TYPE_CHECKING:
    from rich.console import Console


@dataclass(frozen=True)
class TextTable:
    """Rows of text. Columns from `numbers_from` on are aligned to the right."""

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    numbers_from: int | None = None

    def alignment(self, column: int) -> str:
        return "left" if self.numbers_from is None or column < self.numbers_from else "right"


@dataclass(frozen=True)
class TextReport:
    """Paragraphs and tables, in order."""

    parts: Sequence[str | TextTable]

    def reworded(self, reword: Callable[[str], str]) -> TextReport:
        def of_table(table: TextTable) -> TextTable:
            return replace(table, rows=[list(map(reword, row)) for row in table.rows])

        return TextReport([reword(p) if isinstance(p, str) else of_table(p) for p in self.parts])

    def show(self, console: Console) -> None:
        from rich.table import Table as Grid
        from rich.text import Text

        for index, part in enumerate(self.parts):
            if index:
                console.print()
            if isinstance(part, str):
                console.print(Text(printable(part)))
                continue
            grid = Grid(box=None, show_header=bool(part.header), pad_edge=False)
            for column, title in enumerate(part.header or [""] * len(part.rows[0])):
                grid.add_column(
                    Text(printable(title)),
                    justify="left" if part.alignment(column) == "left" else "right",
                    overflow="fold",
                    style="" if column or part.header else "bold",
                )
            for row in part.rows:
                grid.add_row(*(Text(printable(cell)) for cell in row))
            console.print(grid)

    def text(self) -> str:
        from rich.console import Console

        file = io.StringIO()
        self.show(Console(file=file, width=100, color_system=None, force_jupyter=False))
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines())

    def html(self) -> str:
        body = "".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else _html_table(part)
            for part in self.parts
        )
        # The classes keep a notebook from reading a dollar sign in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _html_table(table: TextTable) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        inner = "".join(
            f'<{tag} style="text-align:{table.alignment(column)}">{escape(cell)}</{tag}>'
            for column, cell in enumerate(cells)
        )
        return f"<tr>{inner}</tr>"

    head = f"<thead>{line(table.header, 'th')}</thead>" if table.header else ""
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in table.rows)}</tbody></table>"


def number(value: float | None, digits: int = 4) -> str:
    """Format a number for people to read, with a dash for one that is missing.

    >>> number(83474.2), number(2.07e-194), number(None)
    ('83,474', '2.07e-194', '–')
    """
    if value is None or value != value:
        return "–"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.{digits}g}"


def percent(share: float) -> str:
    """Format a share as a percentage, which never rounds up to 100%."""
    if math.isnan(share):
        return "–"
    return "100%" if share == 1 else f"{min(share, 0.9999):.2%}"
