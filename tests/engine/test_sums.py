"""Newton's sums and the measures, in NumPy and in the kernels, against their formulas."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from pooled import newton, problem
from scipy import sparse, special

import seqgd
from seqgd.engine.kernels import logistic
from seqgd.engine.losses import LOSSES
from seqgd.engine.objectives.compiled import BinaryObjective, SoftmaxObjective
from seqgd.engine.objectives.small import SmallObjective
from seqgd.engine.probes import accuracies
from seqgd.engine.solvers.newton import sums
from seqgd.run import outcome_of

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = {
    "narrow": (45, 3, 1.0, np.asarray),
    "many parts": (41_003, 13, 1.0, np.asarray),
    "wide": (70, 260, 1.0, np.asarray),
    "sparse": (203, 31, 0.04, sparse.csr_array),
    "full and sparse": (203, 15, 0.6, sparse.csr_array),
}


def objective_of(compiled, X, y, intercept, classes, weights):
    if not compiled:
        return SmallObjective(X, y, intercept, 1 if classes == 2 else classes, weights)
    if classes == 2:
        return BinaryObjective(X, y, intercept, LOSSES["logistic"], weights)
    return SoftmaxObjective(X, y, intercept, classes, weights)


def class_scores(rows, w):
    return rows @ w.T if len(w) > 1 else np.column_stack([np.zeros(len(rows)), rows @ w[0]])


def close(expected):
    return pytest.approx(expected, rel=0, abs=1e-12 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize(("count", "columns", "density", "form"), SHAPES.values(), ids=SHAPES)
def test_sums_and_measures(compiled, classes, plain, count, columns, density, form):
    """Unless `plain`, the rows have an intercept, a centre, and weights of which some are zero."""
    random = np.random.default_rng(0)
    X, y = problem(0, classes, rows=count, columns=columns)
    X *= random.random(X.shape) < density
    counts = np.ones(count) if plain else random.integers(4, size=count) / 1.7
    centre = np.zeros(columns) if plain else 3 * np.eye(columns)[2]
    task = objective_of(compiled, form(X), y, not plain, classes, None if plain else counts)
    ones = np.ones((count, 0 if plain else 1))
    rows, own = np.hstack([X - centre, ones]), slice(-task.outputs, None)
    w, delta = random.normal(0, columns**-0.5, (2, task.outputs, rows.shape[1]))
    p, true = special.softmax(class_scores(rows, w), axis=1), (np.arange(count), y)

    loss, gradient = task.summed(sums.loss_and_gradient, centre, w)
    assert loss == close(-counts @ np.log(p[true]))
    slopes = ((p - np.eye(classes)[y]) * counts[:, None])[:, own]
    assert gradient == close(slopes.T @ rows)
    by_row = (slopes[:, :, None] * rows[:, None]).reshape(count, -1)
    np.testing.assert_allclose(
        task.summed(sums.score_products, centre, w)[0], by_row.T @ by_row, atol=1e-13 * count
    )
    shares = counts[:, None, None] * p[:, own, None] * (np.eye(classes) - p[:, None])[:, own, own]
    hessian = np.block([[rows.T * b @ rows for b in a] for a in shares.transpose(1, 2, 0)])
    (found,) = task.summed(sums.hessian, centre, w)
    np.testing.assert_allclose(found, hessian, atol=1e-14 * count)
    np.testing.assert_allclose(
        task.summed(sums.gram, centre)[0], rows.T * counts @ rows, atol=1e-13 * count
    )

    before, now = (class_scores(np.hstack([X, ones]), v) for v in (w - delta, w))
    losses = [-counts @ special.log_softmax(each, axis=1)[true] for each in (before, now)]
    predicted = now[:, 1] >= 0 if classes == 2 else now.argmax(axis=1)
    margins = now[true] - np.where(np.eye(classes)[y], -np.inf, now).max(axis=1)
    correct, least = counts @ (predicted == y), margins[counts > 0].min()
    assert task.measure(w, delta) == close((losses[1], losses[1] - losses[0], correct, least))
    at_zero = counts @ (y == (1 if classes == 2 else 0))
    found = accuracies(task, np.array([w, 0 * w] * 4))
    assert found == close(np.array([correct, at_zero] * 4) / task.mass)


def exact_loss(margin):
    return (1 + (-margin).exp()).ln()


MARGINS = [-700.0, -30.0, -1.0, -1e-9, 0.0, 1e-3, 0.7, 2.0, 37.0, 150.0]
MOVES = [1e-40, -1e-9, 0.3, -0.5, 0.5, 0.51, -1.0, 1.01, 25.0]


@pytest.mark.parametrize("move", MOVES)
def test_losses_and_their_rises_keep_their_digits(move):
    """The answers come from 150-digit arithmetic."""
    with localcontext(prec=150):
        pairs = [(Decimal(u), Decimal(u) - Decimal(move)) for u in MARGINS]
        exact = np.array([(exact_loss(u), exact_loss(u) - exact_loss(v)) for u, v in pairs], float)
    losses, rises = np.array(MARGINS), np.full(len(MARGINS), move)
    logistic.to_losses_and_rises(losses, rises)
    np.testing.assert_allclose(losses, exact[:, 0], rtol=1e-15)
    np.testing.assert_allclose(rises, exact[:, 1], rtol=2e-13)
    task = SmallObjective(np.ones((1, 1)), np.array([1]), False, 1, None)
    found = [task.measure(np.array([[u]]), np.array([[move]]))[:2] for u in MARGINS]
    np.testing.assert_allclose(found, exact, rtol=2e-13)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("margin", [-900.0, -40.0, 40.0, 600.0])
def test_the_loss_of_a_certain_row_keeps_its_digits(compiled, classes, margin):
    task = objective_of(compiled, np.ones((1, 1)), np.array([1]), False, classes, None)
    w = np.array([[margin]]) if classes == 2 else np.array([[0.0], [margin], [-2000.0]])
    loss, _ = task.summed(sums.loss_and_gradient, np.zeros(1), w)
    assert loss == pytest.approx(np.logaddexp(0, -margin), rel=1e-15, abs=0)


def test_a_long_sum_of_equal_losses_is_exact_enough_for_the_line_search():
    X, y = sparse.csr_array(np.ones((300_000, 1))), np.ones(300_000, dtype=np.int64)
    task = objective_of(True, X, y, False, 2, None)
    loss, _ = task.summed(sums.loss_and_gradient, np.zeros(1), np.zeros((1, 1)))
    assert loss == pytest.approx(300_000 * np.log(2), rel=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "density", "form"),
    [(2, 1, np.asarray), (3, 1, np.asarray), (2, 0.2, sparse.csr_array)],
)
def test_neither_threads_nor_recording_change_a_large_run(monkeypatch, classes, density, form):
    X, y = problem(1, classes, rows=36_000, columns=40)
    X *= np.random.default_rng(0).random(X.shape) < density
    tasks, runs = seqgd.Tasks.split(form(X), y, by=np.arange(len(y)) % 2), []
    for threads, record in [("1", "log"), ("3", "log"), ("2", "last")]:
        monkeypatch.setenv("SEQGD_THREADS", threads)
        runs.append(newton(tasks, record=record))
    assert runs[0].history.equals(runs[1].history)
    assert np.array_equal(runs[0].weights, runs[2].weights)
    slopes = runs[0].model.predict_proba(X) - np.eye(classes)[y]
    assert np.abs(slopes.T @ X).max() < 1e-6


@pytest.mark.parametrize("classes", [2, 3])
def test_probes_taken_in_batches_are_the_accuracies_after_each_stage(classes):
    X, y = problem(2, classes, rows=600)
    by = X[:, 0].argsort().argsort() // 100
    tasks, test = (seqgd.Tasks.split(X[k::2], y[k::2], by=by[k::2]) for k in (0, 1))
    probes = outcome_of(newton(tasks, test=test)).probes
    records = outcome_of(newton(tasks, test=test, record="stage")).records
    assert len(probes) > 12
    for stage, probe in probes.items():
        assert np.array_equal(probe[0], records["task_accuracy"][stage])
        assert np.array_equal(probe[1], records["task_test_accuracy"][stage])
