"""Helpers for a user's text: comparing it loosely, splitting lists, and showing it safely."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_QUOTED_NAME = re.compile(r'(?<![^,=]) *"((?:[^"]|"")*+)" *(?![^,=])')
_MAX_PIECES = 10
"""A name with more commas than this allows must be given in quotes."""

_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def printable(text: str) -> str:
    r"""Return `text` with its control characters spelt out, so that no terminal obeys them.

    >>> print(printable("\x1b[31mrot\n"))
    \x1b[31mrot\n
    """
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in text
    )


def csv_safe(text: str) -> str:
    """Return `text`, behind an apostrophe if a spreadsheet would take it for a formula.

    >>> csv_safe("=1+1"), csv_safe("-1")
    ("'=1+1", '-1')
    """
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky and not PLAIN_NUMBER.fullmatch(text.strip(" ")) else text


def tidy(text: str) -> str:
    """Return `text` without stray spaces or invisible marks, and with its accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def fold(text: str) -> str:
    """Return a key that is equal for texts that differ only by case and stray spaces."""
    text = tidy(text).casefold()
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def quoted(value: object) -> str:
    """Return a user's value as a message shows it. Text is quoted, escaped and cut short."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    return str(value)


def counted(count: int, noun: str) -> str:
    """Return a count, which may have a hundred digits, with its noun.

    >>> counted(1, "row"), counted(12_000, "row"), counted(10**100, "cycle")
    ('1 row', '12,000 rows', '1e100 cycles')
    """
    return f"1 {noun}" if count == 1 else f"{whole(count)} {noun}s"


def whole(count: int) -> str:
    """Return a count with its thousands separated or, from 10¹² on, with an exponent."""
    return f"{count:,}" if count < 10**12 else f"{count:.6g}".replace("e+", "e")


def listed(values: Sequence[object], most: int = 8) -> str:
    """Return the first few `values` as a message lists them.

    >>> listed(["a", 2, "c"], most=2)
    "'a', 2 and 1 more"
    """
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def split_list(text: str) -> list[str]:
    """Split a list that was typed with commas. Double quotes protect a comma, as they do in CSV.

    Quotes may enclose a whole item, or either side of a pair such as ``COLUMN=LEVEL``. In a list
    where they enclose no comma, they are ordinary characters.

    >>> split_list('age,"weight, kg",race="White, other"')
    ['age', 'weight, kg', 'race=White, other']
    """
    pieces = _QUOTED_NAME.split(text)
    if not any("," in name for name in pieces[1::2]):
        return text.split(",")
    items = [""]
    for index, piece in enumerate(pieces):
        if index % 2:
            items[-1] += piece.replace('""', '"')
        else:
            first, *others = piece.split(",")
            items[-1] += first
            items += others
    return items


def join_list(items: Iterable[object]) -> str:
    """Write items as the list that `split_list` reads.

    >>> join_list(["age", "weight, kg"])
    'age,"weight, kg"'
    """
    texts = [str(item) for item in items]
    if any("," in text for text in texts):
        texts = [_in_quotes(text) if "," in text or '"' in text else text for text in texts]
    return ",".join(texts)


def _in_quotes(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def rejoined(items: Sequence[str], is_known: Callable[[str], bool]) -> list[str]:
    """Put together again the items of a list that are one known name, cut at its own commas.

    This lets a user leave out the quotes. Items that are each known stay apart.

    >>> rejoined(["age", "weight", " kg"], {"age", "weight", "weight, kg"}.__contains__)
    ['age', 'weight, kg']
    """
    names, start = [], 0
    while start < len(items):
        end = start + 1
        for stop in range(start + 2, min(start + _MAX_PIECES, len(items)) + 1):
            pieces = items[start:stop]
            if is_known(",".join(pieces)) and not all(map(is_known, pieces)):
                end = stop
        names.append(",".join(items[start:end]))
        start = end
    return names


class Lookup:
    """This finds the position of a value: by an exact match, or else by a `key` only it has."""

    def __init__(self, values: Iterable[Hashable], key: Callable[[Any], Hashable] = fold) -> None:
        self._exact = {value: index for index, value in enumerate(values)}
        self._key = key
        self._loose: dict[Hashable, int | None] = {}

    def find(self, value: Hashable) -> int | None:
        if value in self._exact:
            return self._exact[value]
        if not self._loose:
            for known, index in self._exact.items():
                key = self._key(known)
                self._loose[key] = None if key in self._loose else index
        return self._loose.get(self._key(value))
