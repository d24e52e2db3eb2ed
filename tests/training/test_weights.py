"""Row, class and task weights: a whole number equals repeating the row."""

import numpy as np
import pytest
from command import seqgd_json
from plain import assert_close, random_pairs
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from worked import CASES

import seqgd

OPTIONS = [
    {},
    {"intercept": True, "scale": "standard", "l2": 0.5},
    {"intercept": True, "scale": "whiten", "correct_drift": True},
    {"intercept": True, "scale": "standard", "solver": "newton", "l2": 1.0},
    {"proximal": 2.0, "order": "greedy"},
]


def repeated(pairs, counts):
    return [(X.repeat(n, axis=0), y.repeat(n)) for (X, y), n in zip(pairs, counts, strict=True)]


def assert_same_run(weighted, plain):
    assert_close(weighted.weights, plain.weights, 1e-8)
    assert weighted.step_size == (plain.step_size and pytest.approx(plain.step_size, rel=1e-10))
    for name in ("loss", "accuracy", "min_margin"):
        assert weighted.history[name][-1] == pytest.approx(plain.history[name][-1], rel=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS)
def test_all_three_multiply_and_equal_repeated_rows(options, classes):
    pairs = random_pairs(0, [(30, 3), (20, 3)], classes)
    rows = [np.random.default_rng(m).integers(0, 4, len(y)) for m, (_, y) in enumerate(pairs)]
    counts = [
        n * np.where(y == 1, 3, 1) * k for n, (_, y), k in zip(rows, pairs, (1, 2), strict=True)
    ]
    triples = [(*pair, n) for pair, n in zip(pairs, rows, strict=True)]
    options = options | {"cycles": 8, "analyze": False}
    run = seqgd.train(triples, class_weight={1: 3}, task_weight={"1": 2}, **options)
    assert_same_run(run, seqgd.train(repeated(pairs, counts), **options))


def test_sparse_rows_are_scaled_by_their_weights():
    pairs = [(X * (X > 0), y) for X, y in random_pairs(1, [(20, 4)] * 2)]
    counts = [np.where(y == 1, 2, 1) for _, y in pairs]
    runs = [
        seqgd.train([(sparse.csr_array(X), y) for X, y in data], scale="standard", **weights)
        for data, weights in [(pairs, {"class_weight": "1=2"}), (repeated(pairs, counts), {})]
    ]
    assert_same_run(*runs)


@pytest.mark.parametrize("classes", [2, 4])
def test_balanced_classes_and_equal_tasks_agree_with_scikit_learn(classes):
    pairs = random_pairs(2, [(90, 3), (25, 3)], classes)
    X, y = map(np.concatenate, zip(*pairs, strict=True))
    peer = LogisticRegression(C=1.0, tol=1e-12, max_iter=10_000)
    options = {"solver": "newton", "l2": 1.0, "intercept": True, "tol": 1e-9}
    run = seqgd.train(pairs, class_weight="balanced", **options)
    assert_close(run.model.coef, peer.set_params(class_weight="balanced").fit(X, y).coef_, 1e-6)
    run = seqgd.train(pairs, task_weight="equal", **options)
    shares = np.repeat([115 / 2 / 90, 115 / 2 / 25], [90, 25])
    assert_close(run.model.coef, peer.set_params(class_weight=None).fit(X, y, shares).coef_, 1e-6)


def test_held_out_rows_take_no_class_or_task_weights():
    pairs, test = random_pairs(3, [(30, 2)] * 2), random_pairs(4, [(40, 2)] * 2)
    run = seqgd.train(pairs, class_weight={1: 5}, task_weight={0: 3}, test=test)
    right = [run.model.predict(X) == y for X, y in test]
    assert run.history["test_accuracy"][-1] == pytest.approx(np.mean(right))


@pytest.mark.slow
def test_the_flags_are_the_keywords_and_resume_keeps_them(tmp_path):
    flags = ("--class-weight", "+1=2,-1=0.5", "--task-weight", "a=3")
    seqgd_json("run", CASES / "overlap.csv", *flags, "--cycles", 4, "--out", tmp_path)
    weights = {"class_weight": {1: 2, -1: 0.5}, "task_weight": {"A": 3}}
    unbroken = seqgd.train(seqgd.read(CASES / "overlap.csv"), cycles=9, **weights)
    assert seqgd_json("resume", tmp_path, "--cycles", 9)["weights"] == unbroken.weights.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {1: -1}}, "`class_weight` must be a number, zero or more"),
        ({"class_weight": "1=nan"}, "`class_weight` must be a number"),
        ({"task_weight": {"0": np.inf}}, "`task_weight` must be a number"),
        ({"class_weight": "equal"}, "must be balanced, or give names"),
        ({"class_weight": {7: 2}}, "names 7, but there are only -1, 1"),
        ({"class_weight": {"1": 2, "+1": 3}}, "a second time"),
        ({"task_weight": {"0": 0}}, "task '0' has the weight zero"),
        ({"task_weight": {"0": 1e300}}, "overflows"),
    ],
)
def test_bad_weights_are_named(options, message):
    with pytest.raises(seqgd.InputError, match=message):
        seqgd.train(random_pairs(0, [(9, 2)] * 2), **options)


def test_rows_that_are_all_right_have_an_accuracy_of_exactly_one():
    X, weights = np.ones((70, 1)), np.random.default_rng(0).random((9, 70))
    run = seqgd.train([(X, X[:, 0], each) for each in weights], cycles=1, analyze=False)
    assert {*run.to_dict()["task_accuracy"].values(), run.to_dict()["accuracy"]} == {1.0}
