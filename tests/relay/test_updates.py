"""After `update=True` a relay reaches the model of the new rows, or else the update is refused."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from relay_sites import started, write

import seqgd
from seqgd import InputError, SeqgdWarning, relay

pytestmark = [pytest.mark.usefixtures("cli"), pytest.mark.filterwarnings("ignore:.*filled")]

NEWTON = {"solver": "newton", "intercept": True, "reference": "first"}
READING = {"categorical": "g", "missing": "mean"}
time, x, g, row = pl.col("time"), pl.col("x"), pl.col("g"), pl.int_range(pl.len())
GAPS = pl.when(row % 9 > 0).then(x)


def sites():
    """Two sites with a time in seconds since 1970."""
    random, frames = np.random.default_rng(0), {}
    for site in "ab":
        X = random.normal(size=(120, 3))
        frames[site] = pl.DataFrame(
            {
                "time": 1.7e9 + 3000 * X[:, 0],
                "x": X[:, 1],
                "z": X[:, 2],
                "g": random.choice(["p", "q", "r"], 120),
                "label": X.sum(axis=1) + random.logistic(size=120) > 0,
            }
        )
    return frames


def finished():
    for _ in range(30):
        if (status := relay.status("m.npz")).next is not None:
            relay.visit("m.npz", f"{status.next}.csv")
        else:
            break
    return status


def assert_is_the_run_of_the_files(status, **settings):
    tasks = seqgd.read(["a.csv", "b.csv"], reference="first", **READING)
    run = seqgd.train(tasks, solver="newton", intercept=True, **settings)
    assert status.converged
    found, expected = pl.DataFrame(status.coefficients), run.coefficients
    assert found["std_error"].is_null().to_list() == expected["std_error"].is_null().to_list()
    rows = pl.concat([pl.read_csv("a.csv"), pl.read_csv("b.csv")]).drop("label")
    probabilities = seqgd.load_model("m.npz").predict_proba(rows)
    assert probabilities == pytest.approx(run.model.predict_proba(rows), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["none", "whiten"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"time": time * 1000}, {}),
        ({}, {"time": time * 1000}),
        ({"time": time - 1.7e9}, {}),
        ({"x": x * 1e7}, {}),
        ({"x": pl.col("z") * 2}, {}),
        ({"x": pl.lit(5.0)}, {}),
        ({}, {"x": pl.col("z") * 2}),
    ],
    ids=["to seconds", "to ms", "offset", "units", "independent", "varying", "dependent"],
)
def test_a_corrected_column_gives_the_right_model_or_is_refused(before, after, scale):
    old = {site: frame.with_columns(**before) for site, frame in sites().items()}
    started(old, READING, scale=scale, **NEWTON)
    relay.visit("m.npz", "a.csv")
    write({site: frame.with_columns(**after) for site, frame in sites().items()})
    try:
        for site in "ab":
            relay.visit("m.npz", f"{site}.csv", update=True)
    except InputError as error:
        refusal = str(error)
    else:
        refusal = None
    if refusal is None:
        assert_is_the_run_of_the_files(finished(), scale=scale)
    else:
        assert "survey again" in refusal


@pytest.mark.parametrize(
    ("before", "after", "settings", "said"),
    [
        ({"x": GAPS}, {"x": x + 1}, {}, "pooled means"),
        ({}, {"x": GAPS}, {}, "pooled means"),
        ({"g": pl.when(row > 5).then(g)}, {"g": g.replace("p", "q")}, {}, "pooled means"),
        ({}, {"x": x * 3}, {"l2": 1, "scale": "standard"}, "pooled scaling"),
        ({}, {"x": x + 1}, {"l2": 1, "scale": "whiten"}, "pooled scaling"),
        ({}, {"g": g.replace("p", "s")}, {}, "the level 's'"),
    ],
)
def test_what_the_start_settled_cannot_be_changed(before, after, settings, said):
    frames = sites()
    frames["b"] = frames["b"].with_columns(**before)
    started(frames, READING, **NEWTON, **settings)
    content = Path("m.npz").read_bytes()
    write({"a": frames["a"].with_columns(**after)})
    with pytest.raises(InputError, match=f"{said}.*survey again"):
        relay.visit("m.npz", "a.csv", update=True)
    assert Path("m.npz").read_bytes() == content


@pytest.mark.parametrize(
    ("after", "settings"),
    [
        ({"z": pl.col("z") * 2}, {}),
        ({"label": pl.col("label").reverse()}, {"l2": 1, "scale": "standard"}),
    ],
)
def test_a_change_that_leaves_the_means_and_scaling_is_taken(after, settings):
    frames = {site: frame.with_columns(x=GAPS) for site, frame in sites().items()}
    started(frames, READING, **NEWTON, **settings)
    finished()
    write({"a": frames["a"].with_columns(**after).reverse()})
    assert relay.visit("m.npz", "a.csv", update=True).updated
    assert_is_the_run_of_the_files(finished(), **settings)


def test_gaps_in_a_column_that_no_formula_uses_do_not_stand_in_the_way():
    frames = {site: frame.with_columns(x=GAPS) for site, frame in sites().items()}
    started(frames, READING, formula="label ~ z")
    write({"a": frames["a"].head(100)})
    assert relay.visit("m.npz", "a.csv", update=True).rows == 100


def test_descent_keeps_the_old_means_and_says_so():
    frames = {site: frame.with_columns(x=GAPS) for site, frame in sites().items()}
    started(frames, READING, intercept=True, scale="standard")
    write({"a": frames["a"].head(100)})
    with pytest.warns(SeqgdWarning, match="keeps the old means"):
        relay.visit("m.npz", "a.csv", update=True)


def test_another_sites_rows_are_refused():
    started(sites(), READING, **NEWTON)
    with pytest.raises(InputError, match="same rows as site 'b'"):
        relay.visit("m.npz", "b.csv", site="a", update=True)
