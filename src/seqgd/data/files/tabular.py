"""From a sheet to features, labels, weights and tasks."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from seqgd.data.files import odd_rows, words
from seqgd.data.files.numbers import as_numbers
from seqgd.data.files.parsed import NO_LABELS, Content, Request
from seqgd.data.files.roles import Roles
from seqgd.data.files.sheet import Sheet
from seqgd.data.labelled import Coded
from seqgd.data.selection import check_weights
from seqgd.data.table import Place, Table, check_level_count
from seqgd.data.text_columns import not_numbers
from seqgd.errors import InputError
from seqgd.utils.arrays import Floats, Matrix
from seqgd.utils.text import quoted


def sheet_content(sheet: Sheet, request: Request) -> Content:
    options, roles = request.options, Roles(sheet, request)
    names, parsed = roles.names, roles.numeric()
    frame, place = sheet.load(parsed)
    rows = None if options.first_release else odd_rows.data_rows(sheet, frame, place)
    if rows is not None:
        frame, place = frame[rows], place.take(rows, frame.height)
    if frame.height == 0:
        raise InputError(f"{sheet.source} is empty: it has no rows of data.")
    if place.blank_lines and not request.labelled:
        odd_rows.warn_of_blank_rows(place)
    columns = frame.get_columns()

    def texts(j: int) -> Coded[str]:
        return words.distinct(columns[j], names[j], place)

    table, weights, decimal = _numbers(sheet, request, roles, frame, place)
    labels, tasks = NO_LABELS, None
    if roles.label is not None:
        labels = words.as_labels(texts(roles.label), names[roles.label], place, options, decimal)
    if roles.task is not None:
        tasks = words.as_tasks(texts(roles.task), names[roles.task], place, options)
    if parsed.intersection(roles.kept):  # A feature that is kept is needed as text too.
        frame = sheet.load(parsed.difference(roles.kept))[0]
        frame = frame if rows is None else frame[rows]
    kept = {names[j]: words.as_strings(frame.to_series(j), names[j], place) for j in roles.kept}
    return Content(
        table, labels, weights, tasks, kept=pl.DataFrame(kept), unmatched=roles.unmatched
    )


def _numbers(
    sheet: Sheet, request: Request, roles: Roles, frame: pl.DataFrame, place: Place
) -> tuple[Table, Floats | None, str | None]:
    """The features, the weights, and the decimal mark that they showed."""
    options, names, columns = request.options, roles.names, frame.get_columns()
    features = roles.true_features(frame, place)
    categorical = roles.categorical(features)
    numeric = [j for j in features if j not in categorical]
    numeric += [] if roles.weight is None else [roles.weight]
    given = {names[j]: columns[j] for j in numeric}
    cells, texts, decimal = as_numbers(given, place, options, sheet.delimiter)
    weights = None
    if roles.weight is not None:
        if text := texts.get(names[roles.weight]):
            raise InputError(f"{text.cell}: the weight {quoted(text.words[0])} is not a number.")
        weights = check_weights(cells[names[roles.weight]].cast(pl.Float64).to_numpy(), place)
    if roles.auto:
        taken = {name for name, text in texts.items() if text.taken_by_auto()}
        categorical |= {j for j in features if names[j] in taken}
        texts = {name: text for name, text in texts.items() if name not in taken}

    levels = {}
    for position, j in enumerate(features):
        if j in categorical:
            check_level_count(columns[j].n_unique(), f"{sheet.source}, column {quoted(names[j])}")
            spelt = words.distinct(columns[j], names[j], place)
            coded = words.as_levels(spelt, names[j], place, request, decimal)
            levels[position] = tuple(coded.values)
            cells[names[j]] = pl.Series(np.where(coded.codes < 0, np.nan, coded.codes))
    matrix = _matrix([cells[names[j]] for j in features], frame.height)
    if texts:
        others = [at for at, j in enumerate(features) if names[j] not in texts]
        gaps = bool(np.isnan(matrix).any(axis=0)[others].any()) or any(
            text.values < frame.height and not text.is_id for text in texts.values()
        )
        trained = request.encoding is not None
        raise not_numbers(list(texts.values()), options, place, trained=trained, gaps=gaps)
    feature_names = None if sheet.headerless else tuple(names[j] for j in features)
    if roles.by_name and request.encoding is not None:
        feature_names = request.encoding.names
    return Table(place, feature_names, matrix, levels), weights, decimal


def _matrix(columns: Sequence[pl.Series], rows: int) -> Matrix:
    if not columns:
        return np.empty((rows, 0))
    frame = pl.DataFrame({str(j): column.cast(pl.Float64) for j, column in enumerate(columns)})
    return np.require(frame.to_numpy(order="c"), np.float64, ["C", "A"])
