"""This module reads a sweep's table, which has a row for each record of each cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from seqgd.data.files.forking import require_polars
from seqgd.errors import InputError

TABLE = "results.parquet"
SEEDS = ("seed", "data.seed")
MEASURES = {
    "forgetting": "forgetting",
    "loss": "joint loss",
    "accuracy": "accuracy",
    "test_accuracy": "test accuracy",
}
"""A summary shows these measures, under these names."""


def read_table(folder: Path) -> pl.DataFrame:
    require_polars()
    try:
        return pl.read_parquet((folder / TABLE).read_bytes())
    except (OSError, pl.exceptions.PolarsError):
        raise InputError(
            f"{folder} holds no readable {TABLE}. Run the sweep again, which writes it from the "
            "cells that are saved."
        ) from None


def axes_of(table: pl.DataFrame) -> list[str]:
    """Return the columns of the axes, which stand between `cell` and `status`."""
    return table.columns[table.columns.index("cell") + 1 : table.columns.index("status")]


def last_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Return the last row of each cell, which is the end of its run."""
    return table.unique("cell", keep="last", maintain_order=True)


def is_mean_path(table: pl.DataFrame) -> pl.Expr:
    """Select the rows that are of a mean path over all orders, and not of their seed's own run.

    Earlier releases wrote no spread. Their mean paths are the only long runs that end without a
    value of forgetting.
    """
    if "spread" in table.columns:
        return (pl.col("spread") > 0).fill_null(False)
    unmeasured = pl.col("forgetting").is_null()
    return (unmeasured & unmeasured.last().over("cell") & (pl.col("cycle") > 1024)).fill_null(False)


def texts(values: Sequence[Any]) -> list[str]:
    return [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
