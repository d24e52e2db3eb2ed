"""The ℓ∞ margin and the two margin ratios, against one linear program and plain NumPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from worked import case

import seqgd
from seqgd.theory import linf_margin


def by_one_program(Z):
    """Solve the dual: the least ‖Zᵀα‖₁ over mixtures α of the rows."""
    rows, columns = Z.shape
    identity = np.eye(columns)
    return linprog(
        np.r_[np.zeros(rows), np.ones(columns)],
        A_ub=np.block([[Z.T, -identity], [-Z.T, -identity]]),
        b_ub=np.zeros(2 * columns),
        A_eq=[np.r_[np.ones(rows), np.zeros(columns)]],
        b_eq=[1],
    ).fun


def separable(seed, rows, columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * rng.lognormal(size=columns)
    X *= rng.random(X.shape) < 0.7
    return X, np.where(X @ rng.normal(size=columns) + 0.3 > 0, 1, -1)


def signed(X, y):
    return np.c_[X, np.ones(len(y))] * y[:, None]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(12, 2), (600, 12), (20, 60)])
def test_the_margin_is_that_of_a_linear_program(shape, form, monkeypatch):
    monkeypatch.setattr(linf_margin, "_MIN_ROWS", 2)  # So that the working set has to grow.
    for seed in range(3):
        X, y = separable(seed, *shape)
        found = seqgd.analyze([(form(X[:5]), y[:5]), (form(X[5:]), y[5:])], intercept=True)
        assert found.margin_linf == pytest.approx(by_one_program(signed(X, y)), rel=1e-7)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_the_margin_is_in_the_units_of_the_features(unit):
    found = seqgd.analyze([(unit * np.array([[3.0, 4.0], [-6.0, -8.0]]), [1, -1])])
    assert (found.margin / unit, found.margin_linf / unit) == pytest.approx((5, 7))


def test_only_two_separable_classes_have_one():
    three = seqgd.train([([[1, 0], [1, 1]], [0, 1]), ([[-1, 2]], [2])])
    assert three.analysis.margin_linf is None
    assert 0 < three.history["margin_ratio"].max() <= 1
    assert "margin_ratio_linf" not in three.history.columns
    for name in ("overlap", "boundary"):
        assert seqgd.analyze(case(name)).margin_linf is None


@pytest.mark.parametrize("solver", ["gd", "adam"])
def test_the_ratios_are_those_of_numpy_and_survive_saving(solver, tmp_path):
    X, y = separable(0, 40, 5)
    seqgd.train([(X[:20], y[:20]), (X[20:], y[20:])], intercept=True, solver=solver).save(tmp_path)
    run, Z = seqgd.load(tmp_path), signed(X, y)
    history = run.history[1:]
    W = history["weights"].to_numpy()
    least = (W @ Z.T).min(axis=1)
    l2, linf = np.linalg.norm(W, axis=1), np.abs(W).max(axis=1)
    np.testing.assert_allclose(history["margin_ratio"], least / l2 / run.analysis.margin)
    np.testing.assert_allclose(history["margin_ratio_linf"], least / linf / by_one_program(Z))
    assert run.history.select("margin_ratio", "margin_ratio_linf").row(0) == (None, None)


def test_a_large_program_waits_to_be_asked_for():
    X, y = separable(0, 120, 400)
    unasked = seqgd.train([(X, y)], cycles=1, intercept=True).analysis
    assert (unasked.margin > 0, unasked.margin_linf) == (True, None)
    assert "`analyze=True`" in unasked.notes[-1]
    asked = seqgd.train([(X, y)], cycles=1, intercept=True, analyze=True).analysis
    assert asked.margin <= asked.margin_linf <= asked.margin * np.sqrt(401)
