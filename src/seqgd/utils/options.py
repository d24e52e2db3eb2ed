"""An option declared once: a dataclass field that carries its check, its help and its limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal, InvalidOperation
from numbers import Integral
from typing import Any

from seqgd.errors import InputError
from seqgd.utils.text import listed

Check = Callable[[str, Any], Any]
"""A check takes an option's name and value, and returns its kept form or raises `InputError`."""


@dataclass(frozen=True)
class Option:
    """How an option is checked and offered.

    `kind` is the type that the command line parses. A list is given there with commas.
    """

    check: Check | None
    help: str
    metavar: str | None = None
    kind: Any = str
    refused_by: Sequence[str] = ()
    """These features take only the option's default."""
    refused_if: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)
    """These features take only some values. Each has a test for the settings that it refuses."""


def option(default: Any, *declaration: Any, **limits: Any) -> Any:
    """Return a dataclass field with this default. The other arguments are those of `Option`."""
    return field(default=default, metadata={"option": Option(*declaration, **limits)})


def options_of(group: Any) -> dict[str, Option]:
    return {each.name: each.metadata["option"] for each in fields(group)}


def check_options(values: Any, options: Mapping[str, Option]) -> None:
    """Put each field of the frozen dataclass `values` into its checked form."""
    for name, each in options.items():
        if each.check and (value := getattr(values, name)) is not getattr(type(values), name):
            object.__setattr__(values, name, each.check(name, value))


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Read `value` by its decimal digits, so that 1e30 is 10³⁰ and not the nearest float.

    >>> whole_number("cycles", 1e30, 1, 10**100) == 10**30
    True
    """
    try:
        exact = isinstance(value, Integral) and not isinstance(value, bool)
        number = Decimal(int(value) if exact else str(value))  # type: ignore[call-overload]
        if least <= number <= most and number == number.to_integral_value():
            return int(number)
    except InvalidOperation:
        pass
    power = most > 10**9 and str(most).strip("0") == "1"
    limit = f"{most:.0e}".replace("+", "") if power else f"{most:,}"
    raise InputError(f"`{name}` must be a whole number from {least} to {limit}, not {value!r}.")


def whole_numbers(least: int, most: int) -> Check:
    return lambda name, value: whole_number(name, value, least, most)


def one_of(*choices: str) -> Check:
    def check(name: str, value: object) -> object:
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"`{name}` must be one of {listed(choices)}, not {value!r}.")
        return value

    return check


def switch(name: str, value: object) -> bool:
    if not any(value is allowed or value == allowed for allowed in (True, False)):
        raise InputError(f"`{name}` must be true or false, not {value!r}.")
    return bool(value)
