"""NumPy archives, with the arrays `X`, `y` and, optionally, `task` and weights."""

import zipfile
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqgd.data import memory
from seqgd.data.columns import find_column
from seqgd.data.files import words
from seqgd.data.files.numbers import missing_numbers
from seqgd.data.files.options import ReadOptions
from seqgd.data.files.parsed import NO_LABELS, Content, Request
from seqgd.data.files.storage import parsing
from seqgd.data.labelled import Coded
from seqgd.data.table import Table, level_name
from seqgd.errors import InputError
from seqgd.utils.text import listed, quoted


def npz_content(archive: zipfile.ZipFile, source: str, request: Request) -> Content:
    options = request.options
    table = _features(_array(archive, "X", source), source, request)
    place, rows = table.place, table.cells.shape[0]

    def texts(name: str, what: str) -> Coded[str]:
        codes, values = memory.coded_vector(_array(archive, name, source), rows, place, what)
        return Coded(codes, [level_name(value) for value in values])

    labels, weights, tasks = NO_LABELS, None, None
    if request.labelled:
        usual = options.label == "label" or request.encoding is not None
        label = "y" if usual and not _has(archive, options.label) else options.label
        labels = words.as_labels(texts(label, "label"), label, place, options, ".")
        task = options.task or "task"
        if _has(archive, task) or (options.task and request.encoding is None):
            tasks = words.as_tasks(texts(task, "task name"), task, place, options)
        if options.weight and (_has(archive, options.weight) or request.encoding is None):
            weights = memory.row_weights(_array(archive, options.weight, source), rows, place)
    kept = {name: texts(name, "kept value") for name in request.keep}
    columns = {name: pl.Series([*it.values, None]).gather(it.codes) for name, it in kept.items()}
    return Content(table, labels, weights, tasks, kept=pl.DataFrame(columns))


def _features(X: NDArray[Any], source: str, request: Request) -> Table:
    """The chosen columns of `X`, which the options call x0, x1, …."""
    options, encoding = request.options, request.encoding
    if X.ndim != 2:
        raise InputError(f"{source}: X must be rows × columns, not of shape {X.shape}.")
    count = X.shape[1]
    if options.na and X.dtype.kind in "iufU":
        marks = np.array(options.na if X.dtype.kind == "U" else missing_numbers(options.na))
        X = np.ma.array(X, mask=np.isin(X, marks.astype(X.dtype) if X.dtype.kind == "f" else marks))

    def find(names: tuple[str, ...]) -> list[int]:
        return [find_column(name, None, count, source) for name in names]

    if encoding is not None and (encoding.names or (count == encoding.count and options.ignore)):
        options = ReadOptions()  # Its names are a table's, or the columns are already left out.
    ignored, columns = set(find(options.ignore)), find(options.features) or range(count)
    if options.features or ignored:
        columns = sorted(set(columns) - ignored)  # Later files are matched by position.
        X = X.take(columns, axis=1)
    if encoding is not None:
        levels = list(encoding.levels)
        return memory.as_table(X, source, categorical=levels, count=encoding.count, file=True)
    auto = [name for name in options.categorical if name == "auto"]
    categorical = find(tuple(name for name in options.categorical if name != "auto"))
    if any(j not in columns for j in categorical):
        raise InputError(f"`categorical` names a column of {source} that is no feature.")
    chosen: list[str | int] = [*auto, *map(columns.index, categorical)]
    return memory.as_table(X, source, categorical=chosen, file=True)


def _has(archive: zipfile.ZipFile, name: str) -> bool:
    return f"{name}.npy" in archive.namelist()


def _array(archive: zipfile.ZipFile, name: str, source: str) -> NDArray[Any]:
    if not _has(archive, name):
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        raise InputError(
            f"{source} has no array {quoted(name)}, only {listed(names)}. "
            "Save it with numpy.savez(path, X=X, y=y)."
        )
    with parsing(source, ".npz"), archive.open(f"{name}.npy") as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(stream)
        if dtype.hasobject:
            raise InputError(
                f"{source}: the array {quoted(name)} holds Python objects, and seqgd never "
                "unpickles. Save numbers or text, as with y.astype(str)."
            )
        stated = np.prod(shape, dtype=float) * max(1, dtype.itemsize)
        if stated > archive.getinfo(f"{name}.npy").file_size:
            raise InputError(f"{source} is damaged: the array {quoted(name)} is cut short.")
        stream.seek(0)
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if dtype.kind == "U":  # Damaged text fails here, and not wherever it is first used.
            array.tobytes().decode("utf-32-be" if dtype.str[0] == ">" else "utf-32-le")
        elif dtype.kind == "V":
            raise InputError(f"{source}: the array {quoted(name)} holds records, not plain values.")
        return array
