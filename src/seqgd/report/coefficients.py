"""Tables of coefficients, odds ratios and tests, for a terminal or a page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from seqgd.data.encoding import Encoding
from seqgd.utils.tables import TextTable, number

Row = Mapping[str, Any]
"""An entry of `coefficients` in the JSON. A row that has no numbers has a `remark` instead."""
Coefficients = Sequence[Row]

INTERCEPT = "(intercept)"
REFERENCE = "reference"
NO_ESTIMATE = "no estimate"

_MOST_LEVELS = 20
_DASH = number(None)


def coefficient_table(
    rows: Coefficients, most: int = 20, encoding: Encoding | None = None
) -> TextTable:
    """Return a table of the columns that hold something, and of at most `most` coefficients.

    Given the model's `encoding`, each reference level gets a row too.
    """
    if len(rows) > most:
        rows = condensed(rows, encoding)
    shown = with_references(leading(rows, most), encoding)
    ratios = [odds_ratio_parts(row) for row in shown]
    columns = {
        "Coefficient": [remark(row) or number(row["coef"]) for row in shown],
        "Std. error": [number(row.get("std_error")) for row in shown],
        "Odds ratio": [ratio for ratio, _ in ratios],
        "Its 95% interval": [interval for _, interval in ratios],
        "p-value": [_p_value(row.get("p_value")) for row in shown],
    }
    filled = {title: cells for title, cells in columns.items() if set(cells) != {_DASH}}
    for title in filled.keys() - {"Coefficient"}:  # A remark stands alone in its row.
        filled[title] = [
            "" if remark(row) else it for row, it in zip(shown, filled[title], strict=True)
        ]
    title = "Term" if len(rows) <= most else f"Term: {selection(rows, most)}"
    names = {title: [row["term"] for row in shown]}
    if "class" in rows[0]:
        names = {"Class": [str(row["class"]) for row in shown], **names}
    cells = list(zip(*names.values(), *filled.values(), strict=True))
    return TextTable(cells, [*names, *filled], len(names))


def odds_ratio_table(models: Sequence[tuple[Coefficients, Encoding]], most: int) -> TextTable:
    """Return the odds ratios of several models side by side, without their intercepts.

    The rows are grouped by class and by whole term, in the order of the last model that has them.
    """
    columns: list[dict[tuple[str, ...], str]] = []
    groups: dict[Any, dict[str, dict[tuple[str, ...], None]]] = {}
    for rows, encoding in reversed(models):
        cells: dict[tuple[str, ...], str] = {}
        whole = _whole_terms(encoding)
        for row in with_references(leading(condensed(rows, encoding), most), encoding):
            if row["term"] != INTERCEPT:
                name = str(row["term"])
                key = (str(row["class"]), name) if "class" in row else (name,)
                cells[key] = odds_ratio_text(row)
                terms = groups.setdefault(row.get("class"), {})
                terms.setdefault(whole.get(name, name), {})[key] = None
        columns.insert(0, cells)
    names = ["Class", "Term"] if len(groups) > 1 else ["Term"]
    keys = dict.fromkeys(key for terms in groups.values() for it in terms.values() for key in it)
    body = [[*key, *(cells.get(key, "") for cells in columns)] for key in keys]
    header = [*names, *(f"Model {index}" for index in range(1, len(models) + 1))]
    return TextTable(body, header, len(names))


def models_table(models: Sequence[Mapping[str, Any]]) -> TextTable:
    """Return each model's fit and its likelihood ratio test, from `models` of a relay's status."""
    rows = []
    for index, model in enumerate(models, 1):
        fit = [_DASH if model[key] is None else f"{model[key]:,.2f}" for key in ("deviance", "aic")]
        test = _test_cells(model["likelihood_ratio"])
        rows.append([str(index), number(model["parameters"]), *fit, *test])
    header = ["Model", "Parameters", "Deviance", "AIC", "Likelihood ratio χ²", "df", "p-value"]
    return TextTable(rows, header, 1)


def term_test_table(tests: Mapping[str, Mapping[str, Any] | None]) -> TextTable:
    """Return Wald's test of each whole term, from `term_tests` of one model."""
    rows = [[term, *_test_cells(test)] for term, test in tests.items()]
    return TextTable(rows, ["Whole term", "Wald χ²", "df", "p-value"], 1)


def with_references(rows: Coefficients, encoding: Encoding | None) -> Coefficients:
    """Return `rows` with a row for each reference level, before the other levels of its term."""
    if encoding is None or not (encoding.reference or encoding.formula):
        return rows
    references = {
        encoding.features[feature]: term.reference
        for term in encoding.terms
        for feature in term.features
    }
    result: list[Row] = []
    seen = set()
    for row in rows:
        reference = references.get(row["term"])
        if reference is not None and (row.get("class"), reference) not in seen:
            seen.add((row.get("class"), reference))
            result.append(_remark_row(row, reference, REFERENCE))
        result.append(row)
    return result


def condensed(rows: Coefficients, encoding: Encoding | None) -> Coefficients:
    """Return `rows` with one row for each term of a formula that has very many, such as `site`."""
    if encoding is None or encoding.formula is None:
        return rows
    crowded = {term.name: term for term in encoding.terms if len(term.features) > _MOST_LEVELS}
    whole = _whole_terms(encoding)
    result: list[Row] = []
    for row in rows:
        if (term := crowded.get(whole.get(row["term"], ""))) is None:
            result.append(row)
        elif row["term"] == encoding.features[term.features[0]]:
            name = f"{term.name} ({len(term.features):,} coefficients)"
            result.append(_remark_row(row, name, "adjusted for"))
    return result


def leading(rows: Coefficients, most: int) -> Coefficients:
    """Return the `most` rows that are furthest from zero, in standard errors if they have any."""
    sizes = [abs(row["coef"] or 0.0) / (row.get("std_error") or 1.0) for row in rows]
    ranked = sorted(range(len(rows)), key=lambda at: -sizes[at])
    return [rows[at] for at in sorted(ranked[:most])]


def selection(rows: Coefficients, most: int) -> str:
    """Say which rows `leading` keeps."""
    kind = "most significant" if any(row.get("std_error") for row in rows) else "largest"
    return f"{kind} {most} of {len(rows):,}"


def remark(row: Row) -> str | None:
    """Return the words that stand in place of a row's numbers, or None if it has numbers."""
    return row.get("remark", NO_ESTIMATE) if row["coef"] is None else None


def odds_ratio_text(row: Row) -> str:
    """Return an odds ratio with its interval, as in "3.33 (2.10 to 5.30)", or else a remark."""
    ratio, interval = odds_ratio_parts(row)
    return remark(row) or (ratio if interval == _DASH else f"{ratio} ({interval})")


def odds_ratio_parts(row: Row) -> tuple[str, str]:
    """Return an odds ratio and its interval, with the decimals that it takes to tell them apart."""
    ratio, low, high = (row.get(f"odds_ratio{end}") for end in ("", "_low", "_high"))
    if ratio is None or low is None or high is None or high <= low:
        return number(ratio), _DASH
    decimals = max(2, 1 - math.floor(math.log10(high - low)))

    def text(value: float) -> str:
        return (
            f"{value:.{decimals}f}" if 0.1 <= value < 100 else number(value, 3 if value > 1 else 2)
        )

    return text(ratio), f"{text(low)} to {text(high)}"


def _whole_terms(encoding: Encoding) -> dict[str, str]:
    """Return the name of the whole term of each feature, and of each reference level."""
    whole = {term.reference: term.name for term in encoding.terms if term.reference is not None}
    return whole | {encoding.features[j]: it.name for it in encoding.terms for j in it.features}


def _remark_row(beside: Row, term: str, words: str) -> Row:
    """Return a row without numbers, of the same class as the row `beside` it."""
    blank = {key: value if key == "class" else None for key, value in beside.items()}
    return blank | {"term": term, "remark": words}


def _test_cells(test: Mapping[str, Any] | None) -> list[str]:
    if test is None:
        return [_DASH] * 3
    return [f"{test['statistic']:,.2f}", str(test["df"]), _p_value(test["p_value"])]


def _p_value(value: float | None) -> str:
    if value is None:
        return _DASH
    return "< 0.0001" if value < 1e-4 else f"{value:#.2g}"
