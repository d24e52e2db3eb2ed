"""Users' names in figures are cut to fit, are never read as mathematics, and get a font."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from rich.cells import cell_len

from seqgd.utils.text import printable

_BUNDLED = "DejaVu Sans"
_JOINERS = "\u200c\u200d"
"""These characters are invisible, but are part of the spelling of Persian and Indic words."""
_SYMBOLS = {
    r"\hat w": "ŵ",
    r"\hat u": "û",
    r"^\star": "⋆",
    r" \cdot ": "·",
    r"{\times}": "×",
    r"\Vert ": "‖",
    r" \Vert": "‖",
    "$-": "−",
    "$": "",
}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def typeset(label: str) -> str:
    """Return one of seqgd's own labels as mathtext, or in Unicode if mathtext is turned off."""
    return label if mpl.rcParams["text.parse_math"] or mpl.rcParams["text.usetex"] else plain(label)


def plain(label: str) -> str:
    r"""Translate the little mathtext that the figures use into Unicode.

    >>> plain(r"$\Vert w - w^\star \Vert^2$"), plain(r"$-2{\times}10^{-30}$")
    ('‖w − w⋆‖²', '−2×10⁻³⁰')
    """
    label = re.sub(r"\^\{?(-?\d+)\}?", lambda power: power[1].translate(_RAISED), label)
    for command, symbol in _SYMBOLS.items():
        label = label.replace(command, symbol)
    return label.replace(" - ", " − ")


def shortened(names: Sequence[str], width: int = 22) -> list[str]:
    """Cut names to about `width` letters. Any that then look alike get their position added.

    >>> shortened(["hospital of the north", "site"], 12)
    ['hospit…north', 'site']
    """
    cut = [_cut(_visible(name), width) for name in names]
    uses = Counter(cut)
    return [name if uses[name] == 1 else f"{name} #{at + 1}" for at, name in enumerate(cut)]


def verbatim(texts: Iterable[Text]) -> None:
    """Make each text show just its own characters, whatever dollar signs or script it has."""
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        families = [family for char in _non_ascii(text) if (family := _family_with(char))]
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


def undrawable(figure: Figure) -> list[str]:
    """Return the characters in `figure` that no installed font has."""
    used = {char for text in figure.findobj(Text) for char in _non_ascii(text)}
    return sorted(char for char in used if _family_with(char) is None)


def _visible(name: str) -> str:
    return "".join(char if char in _JOINERS else printable(char) for char in name)


def _cut(name: str, width: int) -> str:
    """Shorten a name by removing its middle, since long names tend to differ at an end."""
    if cell_len(name) <= width:
        return name
    keep = width * len(name) // cell_len(name) - 1
    return f"{name[: keep - keep // 2]}…{name[len(name) - keep // 2 :]}"


def _non_ascii(text: Text) -> list[str]:
    return [char for char in text.get_text() if not char.isascii()]


@cache
def _family_with(char: str) -> str | None:
    for entry in _fonts():
        if ord(char) in _characters(entry.fname):
            return entry.name
    return None


@cache
def _fonts() -> list[FontEntry]:
    """List an upright font of each family: Matplotlib's own first, then the sans-serif ones."""
    upright = {
        entry.name: entry
        for entry in sorted(fontManager.ttflist, key=lambda entry: entry.fname)
        if (entry.style, entry.weight) == ("normal", 400) and "Last Resort" not in entry.name
    }
    order = sorted(upright, key=lambda name: (name != _BUNDLED, "Sans" not in name, name))
    return [upright[name] for name in order]


@cache
def _characters(file: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):  # Matplotlib's list of fonts can be out of date.
        return frozenset(FT2Font(file).get_charmap())
    return frozenset()
