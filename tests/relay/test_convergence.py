"""A relay reaches the pooled model, says when it has, and never says so sooner."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import relay_sites
import statsmodels.api as sm
from relay_sites import begin, tables, write
from sklearn.linear_model import LogisticRegression

from seqgd import SeqgdWarning, relay

pytestmark = pytest.mark.filterwarnings("ignore:This survey gives away a row")

NEWTON = {"solver": "newton", "intercept": True}


def hospitals(seed, classes=2):
    """Four sites with heavy tails, any units, and means of their own. One lacks a class."""
    random, frames = np.random.default_rng(seed), {}
    truth, units = random.normal(0, 0.7, (3, classes)), 10.0 ** random.integers(-3, 4, 3)
    for site in "abcd":
        rows = random.integers(40, 120)
        X = random.standard_t(3, (rows, 3)) + random.normal(0, 1, 3)
        labels = (X @ truth + random.gumbel(size=(rows, classes))).argmax(axis=1)
        frame = pl.DataFrame((X + np.array([0, 0, 50])) * units, ["x", "y", "z"])
        frame = frame.with_columns(label=labels, n=random.integers(1, 4, rows))
        frames[site] = frame.filter(pl.col("label") > 0) if site == "c" else frame
    return frames


def started(frames, reading=None, **settings):
    return relay_sites.started(frames, reading or {"ignore": "n"}, **settings)


def pooled(frames, weighted=False):
    rows = pl.concat(frames.values())
    rows = rows[np.arange(len(rows)).repeat(rows["n"])] if weighted else rows
    X = sm.add_constant(rows["x", "y", "z"].to_numpy(), prepend=False)
    return sm.Logit(rows["label"].to_numpy(), X).fit(disp=False, tol=1e-12)


def assert_bounded(visit, fit):
    error = np.abs(([*visit.coef, visit.intercept] - fit.params) / fit.bse).max()
    assert visit.error_bound is None or error <= visit.error_bound + 1e-9


def finish(fit=None, most=24):
    """Follow `next` until the relay has converged. On the way, the bound must hold of `fit`."""
    latest = relay.status("m.npz")
    for _ in range(most):
        if latest.next is None:
            break
        latest = relay.visit("m.npz", f"{latest.next}.csv")
        if fit is not None:
            assert_bounded(latest, fit)
    return relay.status("m.npz")


def column(status, name):
    return [row[name] for row in status.coefficients]


def assert_pooled(status, fit):
    assert status.converged
    assert np.abs((column(status, "coef") - fit.params) / fit.bse).max() <= 1e-6
    assert column(status, "std_error") == pytest.approx(fit.bse, rel=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("seed", range(6))
def test_a_site_that_stays_away_is_named_and_the_bound_holds_throughout(seed):
    frames, random = hospitals(seed), np.random.default_rng(seed)
    weighted, scale = seed % 2, ("none", "standard", "whiten")[seed % 3]
    started(frames, {"weight": "n"} if weighted else None, scale=scale, **NEWTON)
    fit, (away, *others) = pooled(frames, weighted), random.permutation(list(frames)).tolist()
    order = [away] * (seed > 1) + [site for _ in range(4) for site in random.permutation(others)]
    for site in order:
        visit = relay.visit("m.npz", f"{site}.csv")
        assert not visit.converged
        assert_bounded(visit, fit)
    waiting = relay.status("m.npz")
    assert (waiting.next, waiting.behind) == (away, [away])
    assert set(column(waiting, "std_error")) == {None}
    assert_pooled(finish(fit), fit)


@pytest.mark.usefixtures("cli")
def test_several_classes_with_a_penalty_and_class_weights_match_scikit_learn():
    frames = hospitals(0, classes=3)
    started(frames, l2=2, class_weight="balanced", **NEWTON)
    status, rows = finish(), pl.concat(frames.values())
    X = rows["x", "y", "z"].to_numpy()
    peer = LogisticRegression(C=0.5, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    peer.fit(X, rows["label"])
    assert status.converged
    assert status.coef * X.std(axis=0) == pytest.approx(peer.coef_ * X.std(axis=0), abs=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("reading", [{}, {"weight": "n", "ignore": ()}])
def test_changed_rows_undo_convergence_and_leave_no_trace_of_the_old(reading):
    frames = hospitals(1)
    started(frames, **NEWTON)
    assert finish().converged
    frames = {site: frame.with_columns(n=1) for site, frame in frames.items()}
    frames["b"] = frames["b"].head(25).with_columns(n=3 if reading else 1)
    write({"b": frames["b"]})
    assert not relay.visit("m.npz", "b.csv", update=True, **reading).converged
    assert_pooled(finish(), pooled(frames, weighted=True))


@pytest.mark.slow
def test_separated_rows_never_converge_and_a_penalty_is_offered(cli):
    frames = {site: it.with_columns(label=pl.col("x") > 0) for site, it in hospitals(2).items()}
    started(frames, **NEWTON)
    status = finish(most=150)
    assert (status.converged, status.error_bound, status.next) == (False, None, None)
    assert set(column(status, "std_error")) == {None}
    assert "--l2" in cli("relay", "status", "m.npz").stdout


def test_each_visit_ends_with_the_line_that_status_begins_with(cli):
    started(hospitals(3), **NEWTON)
    lines = []
    for site in "ab":
        lines.append(cli("relay", "visit", "m.npz", f"{site}.csv").stdout.splitlines()[-1])
        assert lines[-1] == cli("relay", "status", "m.npz").stdout.splitlines()[0]
        finish()
    assert lines[0].startswith("Not converged")
    assert lines[0].endswith("Next site: 'b'.")
    assert lines[-1].startswith("Converged")


def test_descent_claims_no_convergence_and_names_a_site_only_while_it_is_behind(cli):
    begin(cli, write(tables()), settings="--correct-drift")
    order = ["south", "north", "west", "north", "west", "north", "south"]
    visits = [relay.visit("relay.npz", f"{site}.csv") for site in order]
    assert [visit.behind for visit in visits] == [[], [], [], [], ["south"], ["south"], []]
    assert [visit.next for visit in visits] == ["north", "west", *["south"] * 4, "west"]
    assert "Site 'south' has fallen behind: 5 visits" in str(visits[5])
    status = cli.json("relay", "status", "relay.npz")
    assert (status["converged"], status["error_bound"]) == (False, None)
    assert status["visits"] == {"north": 3, "south": 2, "west": 2}


def test_dependent_columns_are_named_and_a_reference_level_mends_them(cli):
    ward = pl.Series(["p", "q", "r"] * 40)
    frames = {site: it.with_columns(ward=ward[: len(it)]) for site, it in hospitals(4).items()}
    reading = {"ignore": "n", "categorical": "ward"}
    started(frames, reading, **NEWTON)
    assert finish().converged
    assert "--reference first" in " ".join(cli("relay", "status", "m.npz").stdout.split())
    started(frames, reading, reference="first", **NEWTON)
    status = finish()
    assert column(status, "term") == ["x", "y", "z", "ward=q", "ward=r", "(intercept)"]
    assert None not in column(status, "std_error")


@pytest.mark.slow
def test_the_page_has_the_coefficients_a_forest_plot_and_the_sites(cli):
    frames = hospitals(5)
    frames["a"] = frames["a"].with_columns(x=pl.when(pl.int_range(pl.len()) >= 7).then("x"))
    with pytest.warns(SeqgdWarning, match="filled 7 cells"):
        started(frames, {"ignore": "n", "missing": "mean"}, **NEWTON)
    status = finish()
    cli("report", "m.npz", "--figures", "figures")
    page = Path("m.html").read_text()
    cells = (len(frames["a"]), frames["a"]["label"].sum(), 7, status.visits["a"])
    assert re.search(r"\s*".join(f"<td [^>]*>{cell}</td>" for cell in cells), page)
    assert all(part in page for part in ("Converged", "Std. error", "data:image/svg"))
    assert Path("figures/coefficients.pdf").exists()
    cli("report", "m.npz")
    Path("m.html").write_text("mine")
    assert "is not the report of a relay" in cli.refusal("report", "m.npz")
