"""Attempts to read patients back from surveys and relay files, using nothing but NumPy.

Each reading must succeed on files that were written without `min_count`, and fail with it.
"""

import json
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from patients import changed, patients, said, start, survey

from seqgd import InputError, relay

pytestmark = pytest.mark.usefixtures("cli")

TARGET = {"age": 93, "height": 207}
"""No other patient is as old or as tall, so that a reading of these is of the planted row."""


def with_ones(count, mean, scatter):
    """Return Σ xxᵀ for x = [columns, 1]."""
    x = np.append(mean, 1)
    return count * np.outer(x, x) + np.pad(scatter, (0, 1))


def from_triangle(triangle):
    width = int(np.sqrt(2 * len(triangle)))
    lower = np.zeros((width, width))
    lower[np.tril_indices(width)] = triangle
    return lower + np.tril(lower, -1).T


def cross_products(path):
    """Return every Σ xxᵀ of the first site that a file holds. Age and height come first in x."""
    if not Path(path).exists():
        return []
    with np.load(path) as file:
        arrays = dict(file)
    header, found = json.loads(arrays["header"].tobytes()), []
    if "lower_triangle" in arrays:
        scatter = from_triangle(arrays["lower_triangle"])
        found.append(with_ones(header["columns"]["rows"], arrays["mean"], scatter))
    for at, triangle in enumerate(arrays.get("label_triangles", ())):
        moments = arrays["label_masses"][at], arrays["label_means"][at], from_triangle(triangle)
        found.append(with_ones(*moments))
    if "first_scatters" in arrays:
        moments = (arrays[f"first_{name}"][0] for name in ("masses", "means", "scatters"))
        found.append(with_ones(*moments))
    if "gram_0" in arrays and arrays["gram_0"].any():
        shift = np.eye(len(arrays["gram_0"]))
        shift[:-1, -1] = arrays["offset"]
        found.append(shift @ arrays["gram_0"] @ shift.T)
    return found


def by_combinations(M):
    """Yield each row that a column, or the difference of two, is 1 on and no other row is."""
    basis = np.eye(len(M))
    singles = [*basis[:-1], *(basis[-1] - basis[:-1])]
    pairs = [a - b for a, b in combinations(singles, 2)]
    for v in (*singles, *pairs):
        if abs(v @ M @ v - 1) < 1e-6 and abs(abs(v @ M[-1]) - 1) < 1e-6:
            yield (M @ v)[:2] / (v @ M[-1])


def by_fractions(M, means):
    """Yield the age and height that explain the fractions in a column with one filled gap."""

    def is_whole(values):
        return np.abs(values - np.round(values)) < 1e-5

    for column, mean in enumerate(means):
        if not is_whole(mean) and is_whole(M[column, -1] - mean):
            candidates = np.arange(220)
            fitting = [candidates[is_whole(M[column, j] - mean * candidates)] for j in (0, 1)]
            if all(len(each) == 1 for each in fitting):
                yield np.concatenate(fitting)


def readings(matrices, means=()):
    found = [row for M in matrices for row in (*by_combinations(M), *by_fractions(M, means))]
    return {tuple(np.round(row, 4)) for row in found}


def fill_means():
    with np.load("relay.npz") as file:
        return json.loads(file["header"].tobytes())["plan"]["encoding"]["means"]


def planted(kind):
    frame = changed(patients(0, 200), [7], **TARGET, died=1, smoker=1)
    if kind == "a 0/1 column":
        return changed(frame.with_columns(smoker=0), [7], smoker=1)
    if kind == "a level":
        return changed(frame, [7], ward="d")
    if kind == "within a class":
        return changed(changed(frame, pl.col("ward") == "c", died=0), [7], ward="c", died=1)
    if kind == "a level of one label":
        return changed(changed(frame, range(1, 13), ward="d", died=1, smoker=0), [7], smoker=1)
    if kind == "leverage":
        return changed(frame.with_columns(inhales=pl.col("smoker")), [7], inhales=0)
    if kind == "a gap":
        return changed(frame, [7], pressure=None)
    if kind == "overlapping gaps":
        frame = changed(frame, list(range(20, 30)), pressure=None, smoker=None)
        return changed(frame, [7], pressure=None)
    return frame


def run_study(kind, limit, **settings):
    """Go as far as the limit allows, and return what can be read from the survey and the relay."""
    north, south, from_relay = planted(kind), patients(1), set()
    if "inhales" in north:
        south = south.with_columns(inhales=patients(2)["smoker"])
    with suppress(InputError):
        survey("north", north, min_count=limit)
        survey("south", south, min_count=limit)
        start(["north", "south"], **settings)
        for site in ("north", "south", "north"):
            from_relay |= readings(cross_products("relay.npz"), fill_means())
            said(relay.visit, "relay.npz", f"{site}.csv")
    if Path("relay.npz").exists():
        from_relay |= readings(cross_products("relay.npz"), fill_means())
    return readings(cross_products("north.survey")), from_relay


def expected(limit):
    return {tuple(TARGET.values())} if limit == 1 else set()


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("kind", ["a 0/1 column", "a level", "leverage", "a gap"])
def test_a_row_is_read_from_the_survey_and_the_relay_only_without_a_limit(kind, limit):
    assert run_study(kind, limit) == (expected(limit), expected(limit))


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("kind", ["within a class", "overlapping gaps"])
def test_a_row_is_read_from_the_survey_only_without_a_limit(kind, limit):
    assert run_study(kind, limit) == (expected(limit), set())
    assert Path("relay.npz").exists()


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("terms", ["I(age > 90)", "I(age > 60) + I((age > 60) * (age < 90))"])
def test_a_row_is_read_by_a_models_own_terms_only_without_a_limit(terms, limit):
    found = run_study("nothing", limit, formula=f"died ~ age + height + {terms}")
    assert found == (set(), expected(limit))


@pytest.mark.parametrize("limit", [1, 3])
def test_a_row_is_read_from_two_weightings_of_the_classes_only_without_a_limit(limit):
    def own_matrix(**settings):
        run_study("within a class", limit, **settings)
        return [*cross_products("relay.npz"), None][0]

    plain, weighted = own_matrix(), own_matrix(class_weight={1: 2})
    assert readings([] if weighted is None else [weighted - plain]) == expected(limit)


@pytest.mark.parametrize("limit", [1, 3])
def test_a_row_is_read_from_sums_without_a_level_of_one_label_only_without_a_limit(limit):
    """Newton's method leaves such a level's rows out of its sums, and a penalty keeps them in."""
    run_study("a level of one label", limit, l2=1)
    (whole,) = cross_products("relay.npz")
    run_study("a level of one label", limit)
    (without,) = cross_products("relay.npz")
    assert readings([whole - without]) == expected(limit)


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("change", ["one added", "one removed", "many added", "many removed"])
def test_a_row_is_read_from_an_update_only_without_a_limit(change, limit):
    """Among the many rows that are added or removed, the planted one is the only smoker."""
    extra = changed(patients(3, 40).with_columns(smoker=0), [0], **TARGET, smoker=1)
    extra = extra[: 1 if "one" in change else 40].cast(patients(0).schema)
    files = [patients(0), pl.concat([patients(0), extra])]
    old, new = files if "added" in change else files[::-1]
    survey("north", old, min_count=limit, missing="error")
    start(["north"])
    (before,) = cross_products("relay.npz")
    new.write_csv("north.csv")
    with suppress(InputError):
        relay.visit("relay.npz", "north.csv", update=True)
    (after,) = cross_products("relay.npz")
    difference = after - before if "added" in change else before - after
    assert readings([difference]) == expected(limit)
