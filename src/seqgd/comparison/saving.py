"""Saves a comparison as one figure, or as a folder of figures and JSON."""

import os
from pathlib import Path

from seqgd.comparison.figure import draw
from seqgd.comparison.running import Comparison
from seqgd.comparison.summary import to_json
from seqgd.errors import InputError
from seqgd.report import style
from seqgd.store.files import write_atomically, writing
from seqgd.utils.jsonable import dumps

_FIGURES = (".pdf", ".svg", ".png")


def require_new_outputs(out: Path, overwrite: bool) -> None:
    """Refuse before training what could not be saved after it."""
    paths = _paths(out)
    if os.path.lexists(folder := paths[0].parent) and not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"{folder} is a file. `out` needs a folder, or a .pdf, .svg or .png file.")
    for path in paths:
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists. Choose another `out`, or add `overwrite=True`.")


def save(comparison: Comparison, out: Path) -> None:
    paths = _paths(out)
    with writing(out):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    with style.defaults():
        figure = draw(comparison)
        for path in paths:
            if path.suffix == ".json":
                write_atomically(path, f"{dumps(to_json(comparison))}\n".encode())
            else:
                style.export(figure, path)


def _paths(out: Path) -> list[Path]:
    if out.suffix.lower() in _FIGURES:
        return [out]
    return [out / f"compare{suffix}" for suffix in (".json", *_FIGURES)]
