"""What a relay remembers, to tell whether new rows would change the means that fill gaps."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from seqgd.data.encoding import Encoding
from seqgd.data.survey import ColumnSurvey
from seqgd.data.table import level_key
from seqgd.utils.text import fold


@dataclass(frozen=True)
class Fills:
    """The columns whose gaps the models fill, and a hash of each site's share in their means."""

    columns: tuple[str, ...]
    hashes: tuple[str, ...]

    @classmethod
    def of(cls, surveys: Sequence[ColumnSurvey], encodings: Sequence[Encoding]) -> Self:
        columns = sorted({name for it in surveys for name in columns_with_gaps(it, encodings)})
        return cls(tuple(columns), tuple(_hash(survey, columns) for survey in surveys))

    def hold_for(self, survey: ColumnSurvey, site: int, encodings: Sequence[Encoding]) -> bool:
        """Return whether all gaps keep their pooled means, once `site` has the surveyed rows."""
        known = set(columns_with_gaps(survey, encodings)) <= set(self.columns)
        return known and _hash(survey, self.columns) == self.hashes[site]


def columns_with_gaps(survey: ColumnSurvey, encodings: Sequence[Encoding]) -> list[str]:
    """Return the names of the columns that have gaps at this site and that some model uses."""
    names = [name for name, gaps in zip(_names(survey), survey.gaps, strict=False) if gaps]
    if any(encoding.formula is None for encoding in encodings):
        return names
    used = {fold(name) for encoding in encodings for name in encoding.names or ()}
    return [name for name in names if name in used]


def _names(survey: ColumnSurvey) -> list[str]:
    if survey.names is None:
        return [f"x{column}" for column in range(survey.count)]
    return [fold(name) for name in survey.names]


def _hash(survey: ColumnSurvey, columns: Sequence[str]) -> str:
    """Hash the totals of these columns to twelve digits, which the rows' order hardly changes."""
    wanted, present, totals = set(columns), survey.present(), {}
    for column, name in enumerate(_names(survey)):
        if name not in wanted:
            continue
        if column in survey.levels:
            own = {str(level_key(it)): total for it, total in survey.level_totals(column).items()}
        else:
            own = {"sum": (survey.sums or ())[column], "count": present[column]}
        totals[name] = {key: f"{total:.12g}" for key, total in own.items()}
    return hashlib.sha256(json.dumps(totals, sort_keys=True).encode()).hexdigest()[:16]
