"""Turns values into strict JSON."""

import json
import math
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from itertools import dropwhile
from typing import Any

import numpy as np


def jsonable(value: Any) -> Any:
    """Return `value` as plain lists, dicts and numbers, with None for a number that is not finite.

    >>> jsonable({"loss": np.array([0.5, np.inf])})
    {'loss': [0.5, None]}
    """
    if value is None or type(value) in (str, int, bool):  # Most values, so they come first.
        return value
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if finite else jsonable(value.tolist())
    if is_dataclass(value):
        value = stored_fields(value)
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def dumps(value: Any) -> str:
    """Return JSON text in ASCII, so that no terminal or file encoding can garble it."""
    return json.dumps(jsonable(value), indent=2, allow_nan=False)


def stored_fields(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, without the later ones that are at their defaults.

    Format 1's readers ignore or refuse a key that they do not know. So a class names the first of
    its later fields in `LATER_FIELDS_FROM`, and a file that uses none of them stays at format 1.
    """
    unused = {each.name for each in _later_fields(value) if not _is_used(value, each)}
    return {it.name: getattr(value, it.name) for it in fields(value) if it.name not in unused}


def format_version(*values: Any) -> int:
    """Return the oldest format that can store these dataclasses. A value of None is skipped.

    A later field that is in use needs format 2, or format 3 if its class lists it in
    `FORMAT_3_FIELDS`.
    """
    versions = (
        3 if each.name in getattr(value, "FORMAT_3_FIELDS", ()) else 2
        for value in values
        if value is not None
        for each in _later_fields(value)
        if _is_used(value, each)
    )
    return max(versions, default=1)


def _later_fields(value: Any) -> Iterator[Field[Any]]:
    first = getattr(value, "LATER_FIELDS_FROM", None)
    return dropwhile(lambda each: each.name != first, fields(value))


def _is_used(value: Any, field: Field[Any]) -> bool:
    """A field that takes no part in comparisons is not stored, whatever its value."""
    return field.compare and bool(getattr(value, field.name) != field.default)
