"""Synthetic hospitals whose columns are whole numbers, for the tests of what leaves a site."""

import warnings

import numpy as np
import polars as pl

from seqgd import relay

READING = {"label": "died", "categorical": "ward", "missing": "mean"}


def patients(seed, rows=120):
    random = np.random.default_rng(seed)
    age, smoker = random.integers(30, 90, rows), random.integers(0, 2, rows)
    risk = 1 / (1 + np.exp(-(age - 60) / 25 - smoker / 2))
    return pl.DataFrame(
        {
            "age": age,
            "height": random.integers(150, 200, rows),
            "pressure": random.integers(100, 180, rows),
            "smoker": smoker,
            "ward": random.choice(["a", "b", "c"], rows),
            "died": (random.random(rows) < risk).astype(int),
        }
    )


def changed(frame, rows, **values):
    """Return `frame` with these values in the `rows`, which are numbers or a condition."""
    chosen = rows if isinstance(rows, pl.Expr) else pl.int_range(pl.len()).is_in(list(rows))
    return frame.with_columns(
        pl.when(chosen).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


def said(function, *arguments, **options):
    """Return a call's result, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, **options)
    return result, "\n".join(str(warning.message) for warning in caught)


def survey(name, frame, **options):
    """Write a site's file and its survey, and return the survey's result and warnings."""
    frame.write_csv(f"{name}.csv")
    return said(relay.survey, f"{name}.csv", f"{name}.survey", overwrite=True, **READING | options)


def start(names, **settings):
    if "formula" not in settings:
        settings = {"solver": "newton", "intercept": True, "reference": "first"} | settings
    surveys = [f"{name}.survey" for name in names]
    return said(relay.start, surveys, "relay.npz", overwrite=True, **settings)


def finish():
    """Visit until no visit is needed, and return the status."""
    for _ in range(40):
        if (status := relay.status("relay.npz")).next is None:
            return status
        said(relay.visit, "relay.npz", f"{status.next}.csv")
    raise AssertionError("The relay did not finish.")
