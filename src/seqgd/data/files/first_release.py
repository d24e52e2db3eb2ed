"""Reading a file as release 1.0 or 1.1 did, for a run or a relay that began on that reading.

Both releases took COLUMN=CODE in `na` for a word, kept the levels .5 and 0.5 apart, read a declared
category of numbers as a number, and ended a bzip2 or xz file at a stream that they could not read.

Release 1.0 also took a named pandas index for a feature, kept each format's spelling of a date, and
took a total or a repeated header for a row. In a Parquet folder it read only the parts with a usual
suffix, followed no links, and did not know Delta tables.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from seqgd.data.encoding import Encoding
from seqgd.data.files.options import ReadOptions
from seqgd.data.spelling import iso_spelling, name_key
from seqgd.errors import InputError, SeqgdWarning
from seqgd.utils.text import PLAIN_NUMBER

_Data = TypeVar("_Data")


class SecondReleaseOptions(ReadOptions):
    """These options read by the rules of release 1.1, and are stored like any others."""

    earlier_release = True


class FirstReleaseOptions(SecondReleaseOptions):
    """These options read by the rules of release 1.0, and are stored like any others."""

    first_release = True


_RELEASES = {"1.0": FirstReleaseOptions, "1.1": SecondReleaseOptions}


def as_stored(
    read: Callable[[ReadOptions], _Data], options: ReadOptions, unchanged: Callable[[_Data], bool]
) -> _Data:
    """Return `read(options)`, unless only an earlier release's rules give `unchanged` data."""

    def earlier() -> _Data | None:
        for release, rules in reversed(_RELEASES.items()):
            try:
                data = read(rules(**vars(options)))
            except InputError:
                continue
            if unchanged(data):
                warnings.warn(
                    f"Training began on these files as seqgd {release} read them, so it goes on "
                    "with that reading. This version reads them otherwise, and better: consider "
                    "starting again.",
                    SeqgdWarning,
                    stacklevel=3,
                )
                return data
        return None

    try:
        data = read(options)
    except InputError:
        if (old := earlier()) is None:
            raise
        return old
    if unchanged(data):
        return data
    old = earlier()
    return data if old is None else old


def as_earlier_levels(levels: Sequence[str], encoding: Encoding, column: int) -> list[str]:
    """Rename the levels of held-out rows that earlier releases did not match with the model's.

    They took .5 for an unseen level beside 0.5, and under `unknown='mean'` gave it the mean.
    """
    key = name_key(encoding.keep_case)
    known = {key(iso_spelling(level)) for level in encoding.all_levels(column)}
    return [
        f"{level} (unseen)" if PLAIN_NUMBER.fullmatch(level) and key(level) not in known else level
        for level in levels
    ]
