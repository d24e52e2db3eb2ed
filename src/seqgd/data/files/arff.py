"""Weka's ARFF format."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from seqgd.data.files.sheet import Sheet
from seqgd.data.files.storage import parsing
from seqgd.data.files.typed import typed_sheet
from seqgd.data.table import Place
from seqgd.errors import InputError
from seqgd.utils.text import tidy

_START = re.compile(rb"(?:\s*+%.*\n)*+\s*@relation\s", re.IGNORECASE)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NAME = rf"(?:{_QUOTED})(?=[\s{{])|[^\s{{]+"
_DECLARATION = re.compile(rf"(@relation|@attribute)\s+({_NAME})\s*(.*)", re.IGNORECASE)
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|(?<=[\s}}])%.*")
_QUOTED_OR_TABS = re.compile(rf"({_QUOTED})|[ \t]*,[ \t]*| *\t[ \t]*")
_FAULTS = {
    "BadNominalValue": "it has a value that its attribute does not declare",
    "BadNumericalValue": "it has text where its attribute is numeric",
    "BadDataFormat": "it does not have one value for each attribute",
    "BadAttributeName": "it declares a name that an earlier attribute has",
    "BadAttributeType": "its attribute is not numeric, nominal, a string or a date",
}


def open_arff(text: bytes, source: str) -> Sheet | None:
    """Return the table of an ARFF file, or None if the text is not one."""
    if not _START.match(text):
        return None
    # This is the parser of `fetch_openml`. SciPy's drops a row's extra cells, and trips on quotes.
    from sklearn.externals._arff import ArffException, loads

    lines = [_plain_line(line.strip()) for line in text.decode().split("\n")]
    with parsing(source, "ARFF"):
        try:
            table = loads("\n".join(lines))
        except ArffException as error:  # Its own message fails on a value that holds a % sign.
            fault = _FAULTS.get(type(error).__name__, "it is malformed, or out of place")
            raise InputError(f"{source}, line {error.line} is not valid ARFF: {fault}.") from None
        names = [name for name, _ in table["attributes"]]
        frame = pl.DataFrame(table["data"], names, orient="row", infer_schema_length=None)
    nominal = {tidy(name): kind for name, kind in table["attributes"] if isinstance(kind, list)}
    numbers = [number for number, line in enumerate(lines, 1) if line and line[0] != "%"]
    place = Place(source, "line", np.array(numbers[len(numbers) - frame.height :]), file=True)
    return replace(typed_sheet(frame, place), levels=nominal)


def _plain_line(line: str) -> str:
    """Rewrite what Weka accepts and the parser does not: tabs, dates and comments on a line."""
    if "%" in line[1:] and line[0] != "%":
        line = _QUOTED_OR_COMMENT.sub(lambda found: found[1] or "", line).rstrip()
    if declaration := _DECLARATION.fullmatch(line):
        keyword, name, kind = declaration.groups()
        if keyword.lower() == "@relation":
            return "@relation rows"
        if kind.lower().startswith("date"):
            kind = "string"
        elif kind.lower() == "integer":  # To Weka it is any number, but the parser would round it.
            kind = "real"
        return f"{keyword} {name} {kind}"
    if "\t" in line and not line.startswith(("{", "%")):
        return _QUOTED_OR_TABS.sub(lambda found: found[1] or ",", line)
    return line
