import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.datasets import load_breast_cancer, load_digits
from theory.reference import problem_of, separable_by_lp, signed, split, training_spec

from seqgd.theory import projection, regime, span
from seqgd.theory.analysis import analyze
from seqgd.theory.projection import Projection, verify_optimal
from seqgd.theory.rows import SignedRows, Undecided

SPEC = training_spec(5, 0.05, 100)
SEEDS = st.integers(0, 10**6)
QUIRKS = ["plain", "duplicate rows", "idle columns", "wide", "csr", "one task", "small", "large"]


def draw(seed, quirk, separable):
    """X, y and a number of tasks."""
    random = np.random.default_rng(seed)
    count, width = (9, 40) if quirk == "wide" else (random.integers(40, 300), random.integers(1, 7))
    X = random.normal(size=(count, width))
    y = np.sign(X @ random.normal(size=width))
    if not separable:
        X, y = np.vstack([X, X, X[::2]]), np.r_[y, -y, y[::2]]
    if quirk == "duplicate rows":
        again = random.integers(len(y), size=len(y))
        X, y = np.vstack([X, X[again]]), np.r_[y, y[again]]
    if quirk == "idle columns":
        X = np.c_[X, np.zeros(len(X)), X[:, :2]]
    return X * {"small": 1e-6, "large": 1e6}.get(quirk, 1), y, 1 if quirk == "one task" else 3


def analysed(X, y, tasks, quirk):
    return analyze(split(sparse.csr_array(X) if quirk == "csr" else X, y, tasks), SPEC)


def assert_kkt(Z, analysis, tolerance=1e-9):
    weights, alpha = analysis.max_margin_weights, analysis.multipliers
    margins = Z @ weights
    assert margins.min() >= 1 - tolerance
    assert alpha.min() >= 0
    assert np.abs(margins[alpha > 0] - 1).max() <= tolerance
    assert np.linalg.norm(alpha @ Z - weights) <= tolerance * np.linalg.norm(alpha @ np.abs(Z))
    assert alpha.sum() == pytest.approx(weights @ weights, rel=100 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("quirk", QUIRKS)
@given(seed=SEEDS)
def test_the_max_margin_solution_meets_the_kkt_conditions(quirk, seed):
    X, y, tasks = draw(seed, quirk, separable=True)
    analysis = analysed(X, y, tasks, quirk)
    assert analysis.regime == "separable"
    assert_kkt(X * y[:, None], analysis)
    assert analysis.sigma_max == pytest.approx(np.linalg.norm(X, 2), rel=1e-12)


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("seed", range(4))
def test_the_minimizer_is_stationary_and_shortest(quirk, seed):
    X, y, tasks = draw(seed, quirk, separable=False)
    analysis, Z = analysed(X, y, tasks, quirk), X * y[:, None]
    weights, slopes = analysis.minimizer, special.expit(-Z @ analysis.minimizer)
    assert np.linalg.norm(slopes @ Z) < 1e-12 * analysis.sigma_max
    np.testing.assert_allclose(np.linalg.lstsq(Z, Z @ weights)[0], weights, 1e-9, 1e-12 / Z.max())
    curvatures = np.linalg.eigvalsh((Z.T * slopes * (1 - slopes)) @ Z)
    assert analysis.mu == pytest.approx(curvatures[-np.linalg.matrix_rank(Z)], rel=1e-9)


@pytest.mark.parametrize("separable", [True, False])
@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("seed", range(4))
def test_rotating_features_and_shuffling_rows_changes_nothing(quirk, seed, separable):
    X, y, tasks = draw(seed, quirk, separable)
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.normal(size=(X.shape[1],) * 2))[0]
    parts = np.array_split(np.arange(len(y)), tasks)
    order = np.concatenate([random.permutation(part) for part in parts])
    one, two = analysed(X, y, tasks, quirk), analysed((X @ rotation)[order], y[order], tasks, quirk)

    def same(first, second):
        np.testing.assert_allclose(first, second, rtol=0, atol=1e-8 * np.abs(first).max())

    assert one.regime == two.regime
    same(one.alignment.positive_pairs, two.alignment.positive_pairs)
    same(one.alignment.negative_pairs, two.alignment.negative_pairs)
    if separable:
        same(one.max_margin_weights @ rotation, two.max_margin_weights)
        same(one.own_max_margin_weights @ rotation, two.own_max_margin_weights)
        same(one.multipliers[order], two.multipliers)
        same(*([a.forecast.loss, a.forecast.forgetting] for a in (one, two)))
        assert one.degenerate == two.degenerate
    else:
        same(one.minimizer @ rotation, two.minimizer)
        same(*([a.mu, a.smoothness, a.heterogeneity] for a in (one, two)))


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 9])
@given(seed=SEEDS)
def test_the_separable_rows_are_those_of_a_linear_program(spread, seed):
    """Small whole numbers give ties and every regime. No scaling of rows or columns matters."""
    random = np.random.default_rng(seed)
    width = random.integers(1, 7)
    Z = random.integers(-2, 3, size=(random.integers(1, 3 * width + 2), width))
    Z = Z * (random.random(Z.shape) < 0.6)
    columns = 2.0 ** random.integers(-3 * spread, 3 * spread + 1, size=width)
    rows = 2.0 ** random.integers(-spread, spread + 1, size=(len(Z), 1))
    finding = problem_of(rows * Z * columns).finding
    np.testing.assert_array_equal(finding.separable, separable_by_lp(Z))


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_odd_against_even_digits_are_partly_separable(form):
    pixels, digit = load_digits(return_X_y=True)
    problem = split(form(pixels / 16), 2 * (digit % 2) - 1, 3, intercept=True)
    analysis = analyze(problem, SPEC)
    assert (analysis.regime, analysis.separable_rows) == ("partly-separable", 14)
    assert sum(map(len, analysis.separable_rows_by_task.values())) == 14


def test_separable_rows_are_numbered_within_their_task():
    analysis = analyze(problem_of([[0, 1], [0, 0]], [[0, -1], [1, 5]]), SPEC)
    assert analysis.separable_rows_by_task == {"A": (), "B": (1,)}


def test_a_margin_a_hundred_million_times_smaller_than_the_rows():
    X, y = load_breast_cancer(return_X_y=True)
    problem = split(X, 2 * y - 1, 2, intercept=True)
    assert_kkt(np.vstack(signed(problem)), analyze(problem, SPEC))


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9, 1e-12, 1e-13, 1e-14, 1e-15, 2.3e-16])
@pytest.mark.parametrize("ends", [[], [0.0, 2.0]])
def test_a_near_tie_is_decided_rightly_or_not_at_all(gap, ends):
    def found(low, high):
        X = np.array([low, high, *ends])[:, None]
        return problem_of((X, [-1, 1, -1, 1][: len(X)]), intercept=True).finding.regime

    open_too = ["undetermined"] if gap < 1e-8 else []
    assert found(1, 1 + gap) in ["separable", *open_too]
    assert found(1 + gap, 1) in ["non-separable" if ends else "separable", *open_too]
    assert found(1, 1) == ("partly-separable" if ends else "non-separable")


def test_ties_on_which_the_least_squares_solver_goes_wrong():
    Z = 0.1 * np.array(
        [
            [2, 1, 0, 0, 1, 0],
            [1, 0, 1, -1, 2, 0],
            [0, -2, 1, 0, 1, -1],
            [0, -1, 0, -1, 0, 0],
            [1, 0, -2, 2, 0, -2],
            [0, 0, 0, -1, -2, -1],
        ]
    )
    assert_kkt(Z, analyze(problem_of(Z), SPEC))


def test_undetermined_says_why():
    analysis = analyze(problem_of([[1, 1], [-1, -1 + 2e-16]]), SPEC)
    assert analysis.regime == "undetermined"
    assert "last bits" in analysis.summary
    assert analysis.margin is analysis.minimizer is None


def test_a_tiny_column_is_not_mistaken_for_rounding():
    assert problem_of([[1, 1e-30], [-1, 1e-30]]).finding.regime == "separable"


@pytest.mark.parametrize("scale", [1e-200, 1e-70, 1e70, 1e120])
@pytest.mark.parametrize("rows", [[[1, 2], [1, -2]], [[1, 2], [1, -2], [-1, 1]]])
def test_extreme_scales(scale, rows):
    plain = problem_of(rows).finding.regime
    found = analyze(problem_of(np.array(rows) * scale), SPEC).regime
    assert found == (plain if 1e-75 < scale < 1e75 else "undetermined")


def test_rows_of_zeros():
    analysis = analyze(problem_of([[0, 0]], [[0, 0]]), SPEC)
    assert (analysis.regime, analysis.mu) == ("non-separable", None)
    assert analysis.minimizer.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("rows", "separable"),
    [
        ([[1, 0], [0, 1], [1, 1]], [False, False, False]),
        ([[1, 0], [-1, 0], [0, 1]], [False, False, False]),
        ([[1, 0], [-1, 0], [0, 1]], [True, True, True]),
        ([[1, 0], [-1, 0], [0, 1], [0, -1]], [False, False, True, True]),
    ],
)
def test_a_wrong_proposal_fails_its_check(monkeypatch, rows, separable):
    wrong = regime.Split(np.array(separable), np.flatnonzero(~np.array(separable)), np.ones(2))
    monkeypatch.setattr(regime, "split_rows", lambda *_: wrong)
    with pytest.raises(Undecided):
        regime._classify_in_span(problem_of(rows).rows)


@pytest.mark.parametrize(
    ("weights", "active", "multipliers"),
    [([1, 0], [0], [1]), ([2, 1], [0, 1], [2, 1]), ([1, 1], [0, 1], [1, 2])],
)
def test_the_kkt_check_refuses_a_wrong_answer(weights, active, multipliers):
    wrong = Projection(np.array(weights, float), np.array(active), np.array(multipliers, float))
    with pytest.raises(Undecided):
        verify_optimal(SignedRows.of(np.eye(2)), np.ones(2), wrong)


def test_past_a_size_limit_the_regime_is_undetermined(monkeypatch):
    monkeypatch.setattr(span, "MAX_WORK", 10)
    analysis = analyze(split(*draw(0, "plain", separable=False)), SPEC)
    assert analysis.regime == "undetermined"
    assert "too many to factorise" in analysis.certificate


def test_separable_rows_past_the_size_limits_get_a_regime_but_no_margin(monkeypatch):
    monkeypatch.setattr(span, "MAX_WORK", 0)
    monkeypatch.setattr(projection, "MAX_WORK", 0)
    analysis = analyze(split(*draw(0, "wide", separable=True)), SPEC)
    assert (analysis.regime, analysis.margin) == ("separable", None)
    assert "size limit" in analysis.notes[0]
    assert split(*draw(0, "wide", separable=False)).finding.regime == "undetermined"


@pytest.mark.slow
def test_wide_sparse_rows_stay_sparse():
    X = sparse.random_array((200, 100_000), density=2e-3, format="csr", rng=0)
    X, y = sparse.vstack([X, X[:5]], format="csr"), np.resize([1.0, -1.0], 205)
    problem = split(X, y, 2, intercept=True)
    assert problem.sigma_max > 0  # ARPACK's few dozen vectors are no part of the question.
    tracemalloc.start()
    analysis = analyze(problem, SPEC)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 205 * 100_000 / 5
    weights, alpha = analysis.max_margin_weights, analysis.multipliers
    np.testing.assert_allclose(y * (X @ weights[:-1] + weights[-1]), 1, rtol=1e-9)
    np.testing.assert_allclose((alpha * y) @ X, weights[:-1], atol=1e-12)
    np.testing.assert_allclose(alpha[:5], alpha[-5:])


@pytest.mark.slow
def test_threads_do_not_change_a_bit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(4000, 150))
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("SEQGD_THREADS", threads)
        results.append(analyze(split(X, np.resize([1, -1], 4000), 2), SPEC).to_dict())
    assert results[0] == results[1]
