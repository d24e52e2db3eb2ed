"""The files of statistical packages: Stata, SPSS and SAS."""

import io
import re
from dataclasses import replace
from typing import Any

import polars as pl

from seqgd.data.files.sheet import Sheet
from seqgd.data.files.storage import parsing
from seqgd.data.files.typed import typed_sheet
from seqgd.data.table import Place, level_name
from seqgd.errors import InputError
from seqgd.utils.text import tidy

_FORMATS = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01": ("a Stata file", "read_dta"),
    rb"\$FL[23]@\(#\)": ("an SPSS file", "read_sav"),
    rb"\0{12}\xc2\xea\x81": ("a SAS file", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("a SAS transport file", "read_xport"),
}
"""The first bytes of each format give its name, and the function of pyreadstat that reads it."""

_TRANSPORT_RECORD_BYTES = 80
_TRANSPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB")


def open_statistical(data: bytes, source: str, encoding: str | None) -> Sheet | None:
    """Return the table of a Stata, SPSS or SAS file, or None if the bytes are none of those.

    Cells hold the file's codes, and are null where it declares a code to be missing.
    """
    found = [each for magic, each in _FORMATS.items() if re.match(magic, data)]
    if not found:
        return None
    kind, function = found[0]
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{source} is {kind}, and reading it needs pyreadstat: install seqgd[stats]."
        ) from None
    _check_whole(data, source)
    with parsing(source, kind):
        read = getattr(pyreadstat, function)
        frame, metadata = read(io.BytesIO(data), encoding=encoding, output_format="polars")
    types = metadata.readstat_variable_types
    # Stata's usual float has single precision. As a double, its 0.1 would be spelt 0.100000001.
    columns = [it.cast(pl.Float32) if types[it.name] == "float" else it for it in frame]
    place = Place(source, "row", range(1, frame.height + 1), file=True)
    labels = metadata.variable_value_labels
    return replace(
        typed_sheet(pl.DataFrame(columns), place),
        value_labels={tidy(name): _by_code_text(labels[name]) for name in labels},
    )


def _by_code_text(labels: dict[Any, str]) -> dict[str, str]:
    return {tidy(level_name(code)): tidy(label) for code, label in labels.items() if tidy(label)}


def _check_whole(data: bytes, source: str) -> None:
    """Refuse the faults that pyreadstat passes over, with the loss of rows or of value labels."""
    if data.startswith(b"<stata_dta>") and b"</stata_dta>" not in data[-1000:]:
        raise InputError(f"{source} is cut short: it lacks the end of a Stata file.")
    if not data.startswith(b"HEADER RECORD"):
        return
    if len(data) % _TRANSPORT_RECORD_BYTES:
        raise InputError(f"{source} is cut short: it ends within a record of a SAS transport file.")
    if len(_TRANSPORT_MEMBER.findall(data)) > 1:
        raise InputError(f"{source} holds several SAS data sets. Export the one table alone.")
