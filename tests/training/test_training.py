"""Orders, recording, transforms and failures, through `seqgd.train`."""

import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain import Plain, assert_close, random_pairs
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from worked import EXPECTED, SETTINGS, case

import seqgd
from seqgd.engine.orders import Order
from seqgd.engine.solvers import solver_of

PAIRS = random_pairs(0, [(6, 3), (9, 3), (4, 3)])
ORDERS = ["cyclic", "random", "shuffled", ["0", "0", "2", "1"]]


def visited(run):
    return [int(name) for name in run.history["task"][1:]]


@pytest.mark.parametrize("order", ORDERS)
def test_orders_against_a_plain_loop(order):
    run = seqgd.train(PAIRS, order=order, seed=3, cycles=7, record="stage", **SETTINGS)
    plain, stages = Plain(PAIRS), visited(run)
    path, period = plain.path(stages, 0.05, 5), len(stages) // 7
    assert_close(run.history["weights"].to_numpy(), path)
    assert run.history["forgetting"][-1] == pytest.approx(plain.forgetting(stages[-period:], path))
    assert run.history["forgetting"].null_count() == len(path) - 7


def test_random_draws_with_replacement_and_shuffled_without():
    random = Order("random", 3, seed=1).visits(0, 27_000).reshape(-1, 3).tolist()
    shuffled = Order("shuffled", 3, seed=1).visits(0, 27_000).reshape(-1, 3).tolist()
    for cycles, kinds in ((random, 27), (shuffled, 6)):
        counts = Counter(map(tuple, cycles))
        assert len(counts) == kinds
        assert all(abs(n - 9_000 / kinds) < 4 * (9_000 / kinds) ** 0.5 for n in counts.values())


@pytest.mark.parametrize("order", ["random", "shuffled"])
def test_the_seed_alone_fixes_a_run(order):
    first = seqgd.train(PAIRS, order=order, seed=5).weights
    np.random.seed(1)  # noqa: NPY002
    assert np.array_equal(seqgd.train(PAIRS, order=order, seed=5).weights, first)
    assert not np.array_equal(seqgd.train(PAIRS, order=order, seed=6).weights, first)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"correct_drift": True, "l2": 0.1}])
@given(order=st.sampled_from(ORDERS), cuts=st.lists(st.integers(0, 60), max_size=6))
def test_cutting_a_run_anywhere_changes_no_bit(options, order, cuts):
    run = seqgd.train(PAIRS, order=order, cycles=20, **options)
    plan, end = run._outcome.plan, run._outcome.state
    state = solver_of(plan).init(np.zeros(plan.shape), {})
    for first, last in itertools.pairwise([0, *sorted(cuts), end.stage]):
        state = solver_of(plan).advance(
            state, run._source.objectives, plan.order.visits(first, last - first)
        )
    assert np.array_equal(state.weights, end.weights)
    assert np.array_equal(state.displacements, end.displacements)


@pytest.mark.parametrize(
    ("record", "rows"), [("last", 2), ("log", 25), ("cycle", 31), ("stage", 91), ("step", 451)]
)
def test_recording_never_changes_the_weights(record, rows):
    run = seqgd.train(PAIRS, cycles=30, record=record, **SETTINGS)
    assert np.array_equal(run.weights, seqgd.train(PAIRS, cycles=30, **SETTINGS).weights)
    assert (len(run.history), len(run.task_history)) == (rows, 3 * rows)
    assert run.history.select("cycle", "stage", "step").row(0) == (0.0, 0.0, 0.0)
    assert run.history.select("cycle", "stage", "step").row(-1) == (30.0, 90.0, 450.0)
    assert run.history.schema["step"] == pl.Float64


def test_step_records_are_the_iterates():
    history = seqgd.train(PAIRS, cycles=2, record="step", **SETTINGS).history
    steps = np.repeat([0, 1, 2] * 2, 5)
    assert_close(history["weights"].to_numpy(), Plain(PAIRS).path(steps, 0.05, 1))
    assert history["task"][1:].to_list() == [str(task) for task in steps]
    assert history["stage"].to_list() == [step // 5 for step in range(31)]


def test_a_long_run_has_a_short_history_and_finds_the_change_of_sign():
    history = seqgd.train(case("aligned"), cycles=1e6, **SETTINGS).history
    assert len(history) < 130
    assert history.filter(pl.col("forgetting") < 0)["cycle"].max() == 18_000


def test_dense_and_sparse_rows_agree():
    pairs = [(X * (X > 0), y) for X, y in random_pairs(2, [(30, 12)] * 3)]
    dense = seqgd.train(pairs, intercept=True).model
    thin = seqgd.train([(sparse.csr_matrix(X), y) for X, y in pairs], intercept=True).model
    assert_close(thin.coef, dense.coef)
    assert thin.intercept == pytest.approx(dense.intercept, rel=1e-9)


@pytest.mark.parametrize(
    ("as_matrix", "intercept", "centred"),
    [(np.asarray, True, True), (np.asarray, False, False), (sparse.csr_array, True, False)],
)
def test_standard_scaling_matches_scikit_learn(as_matrix, intercept, centred):
    pairs = [(np.c_[X * [1, 50, 1e-3] + 2, np.full(len(X), 0.1)], y) for X, y in PAIRS]
    everything = np.vstack([X for X, _ in pairs])
    scaler = StandardScaler(with_mean=centred).fit(everything)
    run = seqgd.train([(as_matrix(X), y) for X, y in pairs], intercept=intercept, scale="standard")
    by_hand = seqgd.train([(scaler.transform(X), y) for X, y in pairs], intercept=intercept)
    assert_close(run.weights, by_hand.weights)
    scores = by_hand.model.decision_function(scaler.transform(everything))
    assert_close(everything @ run.model.coef + run.model.intercept, scores)


@pytest.mark.parametrize("classes", [2, 4])
def test_whitening_predicts_as_its_definition_does(classes):
    mixing = np.random.default_rng(0).standard_normal((4, 5))
    pairs = [(X @ mixing + 3, y) for X, y in random_pairs(1, [(20, 4)] * 3, classes)]
    everything = np.vstack([X for X, _ in pairs])
    variances, V = np.linalg.eigh(np.corrcoef(everything.T))

    def whitened(X):
        standard = (X - everything.mean(axis=0)) / everything.std(axis=0)
        return standard @ V / np.sqrt(variances + 1e-4 * variances[-1])

    model = seqgd.train(pairs, intercept=True, scale="whiten").model
    by_hand = seqgd.train([(whitened(X), y) for X, y in pairs], intercept=True).model
    assert_close(
        model.decision_function(everything), by_hand.decision_function(whitened(everything))
    )


def test_drift_correction_reaches_the_minimizer():
    run = seqgd.train(case("overlap"), correct_drift=True, cycles=500)
    assert np.linalg.norm(run.weights - EXPECTED["overlap"]["minimizer"]) < 1e-8


@pytest.mark.parametrize("classes", [2, 3])
def test_the_penalised_optimum_is_scikit_learns(classes):
    pairs = random_pairs(4, [(25, 3)] * 3, classes)
    X, y = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
    pooled = LogisticRegression(C=1 / 2.0, solver="newton-cholesky", tol=1e-12).fit(X, y)
    model = seqgd.train(pairs, l2=2.0, intercept=True, correct_drift=True, cycles=200).model
    assert_close(model.predict_proba(X), pooled.predict_proba(X), 1e-8)


@pytest.mark.parametrize("scale", ["none", "standard", "whiten"])
def test_a_model_as_the_start_keeps_its_scores(scale):
    model = seqgd.train(PAIRS, intercept=True, scale="standard").model
    run = seqgd.train(PAIRS[:2], intercept=True, scale=scale, start=model, step_size=1e-300)
    assert_close(run.model.decision_function(PAIRS[2][0]), model.decision_function(PAIRS[2][0]))


def test_frames_are_matched_by_name_and_labels_come_back():
    frames = {"a": [2.0, -1.0, 1.0], "b": [0.0, 1.0, -3.0]}, {"b": [2.0, 1.0], "a": [-2.0, 3.0]}
    labels = ["yes", "no", "yes"], ["no", "yes"]
    run = seqgd.train([(pd.DataFrame(frames[0]), labels[0]), (pl.DataFrame(frames[1]), labels[1])])
    assert run.model.classes == ("no", "yes")
    assert run.model.predict(pd.DataFrame(frames[1])).tolist() == labels[1]
    flipped = seqgd.train([(pd.DataFrame(frames[0]), labels[0])], positive="no").model
    assert flipped.classes == ("yes", "no")
    assert flipped.coef[0] < 0 < run.model.coef[0]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(30_000, 100), (60, 50_000)])
def test_large_arrays_are_used_in_place(tmp_path, dtype, shape):
    pairs = [(X.astype(dtype), y) for X, y in random_pairs(0, [shape] * 3)]
    np.save(tmp_path / "X.npy", pairs[0][0])
    pairs[0] = (np.load(tmp_path / "X.npy", mmap_mode="r"), pairs[0][1])
    seqgd.train(pairs, cycles=1, steps=3)  # Compiling takes memory too.
    tracemalloc.start()
    seqgd.train(pairs, cycles=2, steps=3, intercept=True, record="last")
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert extra < 0.3 * sum(X.nbytes for X, _ in pairs)


@pytest.mark.slow
def test_very_wide_sparse_rows_stay_sparse():
    X = sparse.eye_array(100_000, 2_000_000, format="csr")
    run = seqgd.train([(X, np.arange(100_000) % 2)], cycles=1, scale="standard", intercept=True)
    assert run.to_dict()["accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_size": 0}, "step size"),
        ({"step_size": -1.0}, "step size"),
        ({"step_size": float("nan")}, "step size"),
        ({"step_size": "fast"}, "theory-as-printed"),
        ({"steps": 0}, "`steps`"),
        ({"steps": [1, 2]}, "2 entries, but there are 3 tasks"),
        ({"steps": {"0": 1, "1": 1}}, "no K for '2'"),
        ({"cycles": 2.5}, "`cycles`"),
        ({"cycles": "1e101"}, "to 1e100"),
        ({"cycles": float("nan")}, "`cycles`"),
        ({"order": "cylic"}, "'cylic'.*cyclic, random"),
        ({"order": []}, "no task"),
        ({"seed": -1}, "`seed`"),
        ({"l2": -1}, "`l2`"),
        ({"loss": "hinge"}, "'logistic', 'exponential'"),
        ({"scale": "whiten"}, "`intercept=True`"),
        ({"start": [1, 2]}, "has 2 weights, and this run needs 3"),
        ({"start": [1, 2, np.inf]}, "finite"),
        ({"record": "step", "cycles": 1e9}, "`record='log'`"),
        ({"intercept": "no"}, "true or false"),
        ({"step_size": "theory", "l2": 1}, "l2 penalty"),
        ({"step_size": lambda stage: 1 - stage}, "at stage 1 it is 0"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(seqgd.InputError, match=message):
        seqgd.train(PAIRS, **options)


@pytest.mark.parametrize("value", [0.0, 1e200])
def test_features_that_give_no_step_size(value):
    with pytest.raises(seqgd.InputError, match="features are"):
        seqgd.train([(np.full((2, 2), value), [1, -1])])


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "exponential", "step_size": 50.0},
        {"l2": 10.0, "step_size": 5.0},
        {"step_size": 1e200},
        {"step_size": 1e9},
    ],
)
def test_divergence_stops_and_says_what_to_change(options):
    with pytest.raises(seqgd.RunError, match=r"diverged.*`step_size") as caught:
        seqgd.train(case("overlap"), **options)
    assert caught.value.run.to_dict()["status"] == "diverged"
    assert np.isfinite(caught.value.run.weights).all()


@pytest.mark.filterwarnings("error")
def test_a_run_of_more_than_a_day_says_so_before_it_starts():
    with pytest.raises(seqgd.SeqgdWarning, match=r"years.*`fast_forward"):
        seqgd.train(PAIRS, cycles=1e30)
