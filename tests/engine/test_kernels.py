"""Every kernel against the reference values and a plain loop."""

from decimal import Decimal, localcontext

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import Plain, assert_close, random_pairs
from scipy import sparse
from worked import EXPECTED, SETTINGS, case

import seqgd
from seqgd.engine.kernels.slopes import EXPONENTIAL, to_slopes
from seqgd.engine.losses import LOSSES
from seqgd.engine.objectives import fused
from seqgd.engine.objectives.base import GradientTerms
from seqgd.engine.objectives.compiled import BinaryObjective
from seqgd.engine.objectives.joined import JoinedObjective
from seqgd.engine.objectives.local import NumpyObjective
from seqgd.engine.objectives.packed import PackedStage
from seqgd.engine.objectives.row_space import ColumnStage, GramStage
from seqgd.run import outcome_of
from seqgd.training import planning

KERNELS = ["packed", "gram", "general", "sparse general", "sparse columns"]


def train_with(kernel, pairs, weights=None, **options):
    if kernel.startswith("sparse"):
        pairs = [(sparse.csr_array(X), y) for X, y in pairs]
    if weights is not None:
        pairs = [(*pair, each) for pair, each in zip(pairs, weights, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "choose_kernel", lambda *_: kernel.split()[-1])
        return seqgd.train(pairs, analyze=False, **options)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", EXPECTED)
def test_reference_runs(kernel, name):
    history = train_with(kernel, case(name).values(), cycles=1000, **SETTINGS).history
    for expected in EXPECTED[name]["runs"]:
        row = history.filter(cycle=expected["cycles"]).row(0, named=True)
        for key in ("weights", "loss", "forgetting"):
            np.testing.assert_allclose(row[key], expected[key], rtol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    classes=st.sampled_from([2, 2, 2, 3, 8, 11]),
    rows=st.lists(st.integers(1, 4) | st.integers(1, 41), min_size=1, max_size=4),
    columns=st.integers(1, 4) | st.integers(1, 23),
    steps=st.lists(st.integers(1, 5), min_size=4, max_size=4),
    intercept=st.booleans(),
    loss=st.sampled_from(["logistic", "exponential"]),
    l2=st.sampled_from([0.0, 7.0]),
    proximal=st.sampled_from([0.0, 30.0]),
    drift=st.booleans(),
    weighted=st.booleans(),
    scheduled=st.booleans(),
)
def test_against_a_plain_loop(
    kernel, seed, classes, rows, columns, steps, intercept, loss, l2, proximal, drift, weighted,
    scheduled,
):  # fmt: skip
    rows[0] = max(rows[0], classes * (classes > 2))
    pairs = random_pairs(seed, [(count, columns) for count in rows], classes)
    pairs = [(X * (np.abs(X) > 0.5), y) for X, y in pairs]
    rng, cycle, steps = np.random.default_rng(seed), list(range(len(rows))), steps[: len(rows)]
    weights = [rng.uniform(0.2, 2, count) for count in rows] if weighted else None
    start = rng.normal(0, 0.1, (classes, columns + intercept))[0 if classes == 2 else ...]
    step_size = (lambda stage: 0.004 / (1 + stage)) if scheduled else 0.004
    model = {"intercept": intercept, "loss": loss if classes == 2 else "logistic", "l2": l2}
    method = {"start": start, "correct_drift": drift, "proximal": proximal}
    run = train_with(
        kernel, pairs, weights, steps=steps, cycles=3, step_size=step_size, **model, **method
    )
    plain = Plain(pairs, classes=classes, weights=weights, **model)
    path, result = plain.path(cycle * 3, step_size, steps, **method), run.to_dict()
    assert_close(run.weights, path[-1], 1e-12)
    assert_close(list(result["task_loss"].values()), [plain.loss(m, path[-1]) for m in cycle])
    accuracies = [plain.accuracy(m, path[-1]) for m in cycle]
    assert list(result["task_accuracy"].values()) == pytest.approx(accuracies, rel=1e-14)
    assert result["forgetting"] == pytest.approx(plain.forgetting(cycle, path), abs=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
def test_steps_within_a_stage_are_pulled_to_its_start(kernel):
    pairs, method = random_pairs(0, [(9, 5), (3, 5)]), {"proximal": 4.0, "correct_drift": True}
    run = train_with(kernel, pairs, steps=4, cycles=2, step_size=0.1, record="step", **method)
    expected = Plain(pairs).path([0, 1] * 2, 0.1, 4, every_step=True, **method)
    assert_close(run.history["weights"].to_list(), expected, 1e-13)


def test_drift_correction_reaches_the_pooled_optimum_under_a_strong_proximal_term():
    pairs = random_pairs(0, [(20, 3)] * 3)
    run = seqgd.train(pairs, cycles=2_000, correct_drift=True, proximal=100.0, analyze=False)
    pooled = sum(Plain(pairs).gradient(m, run.weights[None]) for m in range(3))
    assert np.abs(pooled).max() < 1e-11


@pytest.mark.parametrize("stage", [PackedStage, GramStage, ColumnStage])
def test_a_decay_that_differs_between_columns(stage):
    (X, y), decay = random_pairs(0, [(5, 7)])[0], np.arange(8.0)
    given_X = sparse.csr_array(X) if stage is ColumnStage else X
    task = BinaryObjective(given_X, (y + 1) // 2, True, LOSSES["logistic"])
    task.fused, plain = stage(task, 0), Plain([(X, y)], intercept=True)
    plain.decay = decay
    delta = task.descend(np.ones((1, 8)), 0.01, 4, GradientTerms(decay))
    assert_close(1 + delta, plain.path([0], 0.01, 4, start=np.ones(8))[-1], 1e-14)


LARGE = {
    "threads": ((9_001, 130), 2, np.asarray, "general"),
    "float32": ((9_001, 130), 2, np.float32, "general"),
    "gram": ((31, 5_000), 2, np.float32, "gram"),
    "gram softmax": ((31, 5_000), 5, np.asarray, "gram"),
    "packed": ((1_024, 9), 3, np.float32, "packed"),
    "columns softmax": ((41, 17_000), 9, sparse.csr_array, "columns"),
    "sparse": ((3_001, 300), 2, sparse.csr_array, "general"),
    "columns": ((41, 17_000), 2, sparse.csr_array, "columns"),
    "softmax": ((3_003, 130), 5, np.float32, "general"),
    "sparse softmax": ((3_003, 130), 5, sparse.csr_array, "general"),
    "many classes": ((751, 700), 100, np.asarray, "general"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "classes", "as_matrix", "kernel"), LARGE.values(), ids=LARGE)
def test_large_shapes_on_any_number_of_threads(monkeypatch, shape, classes, as_matrix, kernel):
    pairs = random_pairs(1, [shape] * 2, classes)
    pairs = [(X.astype(np.float32).astype(float), y) for X, y in pairs]
    tasks, runs = seqgd.Tasks([(as_matrix(X), y) for X, y in pairs]), []
    for threads in "13":
        monkeypatch.setenv("SEQGD_THREADS", threads)
        runs.append(seqgd.train(tasks, steps=3, cycles=2, intercept=True, analyze=False))
    assert outcome_of(runs[0]).plan.kernel == kernel
    assert runs[0].history.equals(runs[1].history)
    plain = Plain(pairs, intercept=True, classes=classes)
    largest = max(np.linalg.norm(X, 2) for X, _ in plain.pairs)
    assert runs[0].step_size == pytest.approx((4 if classes == 2 else 2) / largest**2, rel=1e-12)
    assert_close(runs[0].weights, plain.path([0, 1] * 2, runs[0].step_size, 3)[-1], 1e-11)


@pytest.mark.parametrize("rows", [2**15, 2**15 + 1])
def test_columns_of_very_unequal_length(rows):
    """As in text: a column in every row, and many in few or none. Places outgrow two bytes."""
    rng = np.random.default_rng(0)
    at = np.arange(rows).repeat(12), rng.zipf(1.3, 12 * rows) % 301
    X = sparse.csr_array((rng.standard_normal(12 * rows), at), shape=(rows, 310))
    y, w = rng.choice([-1, 1], rows), rng.standard_normal(311)
    task = BinaryObjective(X, (y + 1) // 2, True, LOSSES["logistic"])
    task.fused = ColumnStage(task, 0)
    Z, moved = np.c_[X.toarray(), np.ones(rows)] * y[:, None], w
    for _ in range(3):
        moved = moved + 1e-5 * Z.T @ (1 / (1 + np.exp(Z @ moved)))
    assert_close(task.descend(w[None], 1e-5, 3, GradientTerms())[0], moved - w, 1e-12)


@pytest.mark.parametrize("kernel", ["packed", "gram"])
def test_a_long_stage_is_cut_without_changing_a_bit(monkeypatch, kernel):
    pairs = random_pairs(0, [(9, 12)] * 2)
    whole = train_with(kernel, pairs, steps=50, cycles=3)
    monkeypatch.setattr(fused, "_CALL_WORK", 2_000)
    assert train_with(kernel, pairs, steps=50, cycles=3).history.equals(whole.history)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("steps", [1, 64, 65, 1_000])
def test_two_rows(loss, steps):
    pairs = random_pairs(3, [(2, 5)] * 3)
    run = seqgd.train(pairs, steps=steps, cycles=3, step_size=0.01, loss=loss, analyze=False)
    assert_close(run.weights, Plain(pairs, loss=loss).path([0, 1, 2] * 3, 0.01, steps)[-1], 1e-13)


def test_two_opposed_rows_settle_exactly_in_a_very_long_stage():
    """Margins w and −2w have their least exponential loss where e^(3w) = 1/2."""
    options = {"steps": 5_000_000, "cycles": 1, "step_size": 0.1, "loss": "exponential"}
    run = seqgd.train([([[1.0], [2.0]], [1, -1])], analyze=False, **options)
    assert_close(run.weights, [-np.log(2) / 3], 1e-13)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_task_of_zeros_changes_nothing(kernel):
    pairs = [*random_pairs(0, [(3, 4)]), (np.zeros((2, 4)), np.array([1, -1]))]
    run = train_with(kernel, pairs, steps=3, cycles=2, step_size=0.1)
    assert_close(run.weights, Plain(pairs).path([0, 0], 0.1, 3)[-1], 1e-13)


def test_the_vectorised_exp():
    def exp(x):
        """The exponential loss's slope, for a label of −1."""
        scores, labels = np.array([x], float), np.outer([-1.0, 1.0], np.ones(len(x)))
        numba.njit(lambda *it: to_slopes(*it))(scores, labels, EXPONENTIAL, None)
        return scores[0]

    x = np.r_[np.random.default_rng(0).uniform(-708, 709, 3_000), np.linspace(-1, 1, 1_000)]
    np.testing.assert_array_max_ulp(exp(x), np.exp(x), 2)
    edges = exp([-np.inf, -1e4, 1e4, np.inf, np.nan, 0, 0, 0])
    np.testing.assert_array_equal(edges, [0, 0, np.inf, np.inf, np.nan, 1, 1, 1])


@pytest.mark.parametrize(("margin", "loss"), [(-1000.0, 1000.0), (100.0, np.exp(-100))])
def test_extreme_margins(margin, loss):
    run = seqgd.train([([[1.0]], [1])], start=[margin], cycles=1, analyze=False)
    assert run.history["loss"][0] == pytest.approx(loss, rel=1e-14, abs=0)


def test_very_negative_scores_give_probabilities():
    start = [[-1000.0], [-1001.0], [-1002.0]]
    run = seqgd.train([(np.ones((3, 1)), [0, 1, 2])], start=start, cycles=1, step_size=1e-300)
    shares = np.exp([0, -1, -2]) / np.exp([0, -1, -2]).sum()
    np.testing.assert_allclose(run.model.predict_proba([[1.0]]), [shares], rtol=1e-14)
    assert run.history["loss"][0] == pytest.approx(-np.log(shares).sum())


@pytest.mark.parametrize("kernel", KERNELS)
def test_forgetting_keeps_its_digits_where_losses_would_cancel(kernel):
    """From margins near 60, F is 1e-26 of the loss. The answer comes from 90-digit arithmetic."""
    pairs = list(case("opposed").values())
    with localcontext(prec=90):
        tasks = [[[Decimal(x) for x in row] for row in X] for X, _ in pairs]
        w, after = [Decimal(60), Decimal(0)], []

        def margin(z, w):
            return z[0] * w[0] + z[1] * w[1]

        for rows in tasks:
            for _ in range(5):
                pulls = [Decimal.from_float(0.05) / (1 + margin(z, w).exp()) for z in rows]
                w = [w[j] + sum(p * z[j] for p, z in zip(pulls, rows, strict=True)) for j in (0, 1)]
            after.append(w)
        losses = [sum((1 + (-margin(z, v)).exp()).ln() for z in tasks[0]) for v in after]
    run = train_with(kernel, pairs, start=[60, 0], cycles=1, **SETTINGS)
    expected = float((losses[1] - losses[0]) / 2)
    assert run.history["forgetting"][-1] == pytest.approx(expected, rel=1e-11, abs=0)


def test_softmax_forgetting_keeps_its_digits():
    """With a third class far behind, softmax at step η is the logistic loss at step 2η."""
    pairs = [(np.column_stack([X, np.zeros(3)]), y) for X, y in case("opposed").values()]
    pairs[0] = (np.vstack([pairs[0][0], [-1, 0, 0], [0, 0, 1]]), [1, 1, 1, 0, 2])
    binary_pairs = [(pairs[0][0][:4], [1, 1, 1, -1]), pairs[1]]
    for X, _ in pairs:
        X[:, 2] = np.where(X[:, 2] == 0, -1, 1)
    start = [[-30, 0, 0], [30, 0, 0], [0, 0, 500]]
    several = seqgd.train(pairs, start=start, cycles=1, step_size=0.05).history
    two = seqgd.train(binary_pairs, start=[60, 0, 0], cycles=1, step_size=0.1).history
    assert abs(two["forgetting"][-1]) < 1e-50
    assert several["forgetting"][-1] == pytest.approx(two["forgetting"][-1], rel=1e-9, abs=0)


@pytest.mark.parametrize("stage", [None, PackedStage, GramStage, ColumnStage])
@pytest.mark.parametrize("columns", [2, 9])
def test_a_row_of_weight_zero_counts_for_nothing(stage, columns):
    """Even one so wrong that its exponential loss overflows."""
    (X, y), w = random_pairs(0, [(4, columns)])[0], np.full((1, columns), 0.1)
    X[0], weights = -1e4 * y[0], np.array([0.0, 1.0, 2.0, 0.5])
    given_X = sparse.csr_array(X) if stage is ColumnStage else X
    task = BinaryObjective(given_X, (y + 1) // 2, False, LOSSES["exponential"], weights)
    task.fused = stage and stage(task, EXPONENTIAL)
    plain = Plain([(X[1:], y[1:])], loss="exponential", weights=[weights[1:]])
    moved = w + task.descend(w, 0.01, 3, GradientTerms())
    assert_close(moved, plain.path([0], 0.01, 3, start=w)[-1], 1e-14)
    expected = plain.loss(0, w), 0, 3.5 * plain.accuracy(0, w), (y * (X @ w[0]))[1:].min()
    assert task.measure(w) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(5, 30), (30, 5), (230, 210)])
def test_whole_weights_are_repeated_rows(as_matrix, shape):
    """In each of the three ways to the largest singular value, and for a loss without a kernel."""
    (X, y), rng = random_pairs(0, [shape])[0], np.random.default_rng(0)
    counts, w = rng.integers(3, size=len(X)), rng.normal(0, 0.1, (1, shape[1] + 1))
    task = NumpyObjective(as_matrix(X), (y + 1) // 2, True, LOSSES["logistic"], 1.0 * counts)
    plain = Plain([(X.repeat(counts, axis=0), y.repeat(counts))], intercept=True)
    sigma = np.linalg.norm(plain.pairs[0][0], 2)
    for objective, times in ((task, 1), (JoinedObjective([(task, 1.0), (task, 3.0)]), 4)):
        assert objective.sigma_max() == pytest.approx(sigma * times**0.5, rel=1e-12)
        assert_close(objective.gradient(w), times * plain.gradient(0, w), 1e-13)
        measure = objective.measure(w)
        assert measure.loss == pytest.approx(times * plain.loss(0, w), rel=1e-13)
        assert measure.correct / objective.mass == pytest.approx(plain.accuracy(0, w), rel=1e-13)
