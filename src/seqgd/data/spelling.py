"""The rules by which two spellings are one level, task or class, and the warnings about them."""

import re
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from seqgd.data.table import level_key, without_zero_fraction
from seqgd.errors import SeqgdWarning
from seqgd.utils.text import fold, listed, quoted, tidy

_Value = TypeVar("_Value", bound=Hashable)

_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-][0-9]{1,2})?")
_MOMENT = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})[ T]([0-9]{2}:[0-9]{2})(:[0-9]{2})?(\.[0-9]+)?"
    r"(Z|[+-][0-9]{2}:[0-9]{2})?"
)


def name_key(keep_case: bool) -> Callable[[str], str]:
    """Return the key that makes two names in a file equal. Case counts only with `keep_case`."""
    return (lambda name: without_zero_fraction(tidy(name))) if keep_case else level_key


def level_match(keep_case: bool) -> Callable[[str], str]:
    """Return the key by which a level in one file is matched with the levels of other files."""
    key = name_key(keep_case)
    return lambda level: number_spelling(key(iso_spelling(level)))


def number_spelling(text: str, *, keep_zeros: bool = False) -> str:
    """Return `text` in one spelling if it is a number. A code such as 007 or 1E5 stays as it is.

    With `keep_zeros`, the zeros that end a fraction stay, since the code 250.10 is not 250.1.

    >>> [number_spelling(text) for text in (".5", "+0.50", "5e-01", "4.0", "007")]
    ['0.5', '0.5', '0.5', '4', '007']
    """
    if not _NUMBER.fullmatch(text):
        return text
    digits = f"{Decimal(text):f}"
    if "." in digits and not keep_zeros:
        return digits.rstrip("0").removesuffix(".")
    return without_zero_fraction(digits)


def iso_spelling(text: str) -> str:
    """Return `text` in one spelling if it is a date and time, and otherwise as it is.

    >>> iso_spelling("2020-01-31T00:00:00.000"), iso_spelling("2020-01-31T09:30Z")
    ('2020-01-31', '2020-01-31 09:30:00+00:00')
    """
    if (moment := _MOMENT.fullmatch(text)) is None:
        return text
    day, minute, second, fraction, zone = moment.groups("")
    time = minute + (second or ":00") + fraction.rstrip("0").rstrip(".")
    time += zone.replace("Z", "+00:00")
    return day if time == "00:00:00" else f"{day} {time}"


def feature_key(feature: str) -> str:
    """Return a key that is equal for features whose name or level is only spelt differently."""
    column, equals, level = feature.rpartition("=")
    if not equals:
        return fold(feature)
    return f"{fold(column)}={level_match(keep_case=False)(level)}"


def first_spellings(
    values: Iterable[_Value], key: Callable[[Any], Hashable], what: str
) -> dict[_Value, _Value]:
    """Map each of the values of several files to the first value that has the same `key`."""
    groups: dict[Hashable, dict[_Value, None]] = {}
    for value in values:
        groups.setdefault(key(value), {})[value] = None
    warn_of_case(groups.values(), "Across the files", what)
    return {value: next(iter(group)) for group in groups.values() for value in group}


def warn_of_case(groups: Iterable[Collection[Any]], where: str, what: str) -> None:
    """Warn if the spellings that were merged into one of the `groups` differ by case.

    `AA` and `Aa` may be a slip, or they may be two genotypes.
    """
    cased = level_match(keep_case=True) if what == "level" else name_key(keep_case=True)
    for group in (group for group in groups if len(group) > 1):
        words = {cased(it): it for it in group if isinstance(it, str)}
        if len(words) > 1:
            warnings.warn(
                f"{where}: {listed(list(words.values()))} are read as one {what}, since case does "
                "not count in files. To tell them apart, give `keep_case=True`.",
                SeqgdWarning,
                stacklevel=2,
            )
            return


def warn_of_numbers(spellings: Iterable[str], key: Callable[[str], str], where: str) -> None:
    """Warn if one file spells a number in two ways, which `key` may or may not have merged.

    As doses they would be one level, and as diagnosis codes they would be two.
    """
    numbers: dict[str, dict[str, None]] = {}
    for spelling in filter(_NUMBER.fullmatch, spellings):
        numbers.setdefault(number_spelling(spelling), {})[spelling] = None
    merged: list[str] = []
    apart: list[str] = []
    for group in numbers.values():
        if len(group) > 1:
            found = merged if len(set(map(key, group))) == 1 else apart
            found.append(" and ".join(map(quoted, group)))
    messages = []
    if merged:
        messages.append(
            f"{'; '.join(merged[:3])} are the same number, and are merged into one level. If they "
            "are different codes, put a letter before each code."
        )
    if apart:
        messages.append(
            f"{'; '.join(apart[:3])} are read as different levels, as codes would be. If they are "
            "the same number, spell it in one way."
        )
    for message in messages:
        warnings.warn(f"{where}: {message}", SeqgdWarning, stacklevel=2)


def warn_of_twins(
    values: Iterable[Any], where: str, what: str, told: Sequence[Collection[Any]] = ()
) -> None:
    """Warn of a value such as `yes.` beside `yes`, which is probably a slip.

    A pair that lies within one set of `told` has had its warning already.
    """
    words = {fold(value): value for value in values if isinstance(value, str)}
    for key, word in words.items():
        twin = words.get(key[:-1]) if key.endswith((".", ",", ";")) else None
        if twin is not None and not any(word in each and twin in each for each in told):
            message = f"{where}: {quoted(word)} and {quoted(twin)} are different {what}."
            warnings.warn(message, SeqgdWarning, stacklevel=2)
            return
