"""Momentum, Adam, normalized steps, a user's optimiser and batches, against plain loops."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import Plain, assert_close, random_pairs
from scipy import sparse, stats

import seqgd
from seqgd.engine.kernels.rules import draw_batch

SOLVERS = ["gd", "momentum", "adam", "normalized"]
MATRICES = pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
"""Small dense tasks take the packed loop, and sparse ones the general one."""


def batches(size, seed):
    def batch(stage, step, rows):
        if size is None or size >= rows:
            return None
        deck = np.empty(rows, np.int64)
        for earlier in range(step + 1):
            first = draw_batch(deck, size, np.uint64(seed), stage, earlier)
        return deck[first : first + size]

    return batch


@MATRICES
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**64 - 1),
    solver=st.sampled_from(SOLVERS),
    classes=st.sampled_from([2, 3]),
    rows=st.lists(st.integers(3, 30), min_size=1, max_size=3),
    size=st.none() | st.integers(1, 12),
    intercept=st.booleans(),
    l2=st.sampled_from([0.0, 2.0]),
    proximal=st.sampled_from([0.0, 3.0]),
    extra=st.sampled_from([None, "drift", "weights", "schedule", "every step"]),
)
def test_against_a_plain_loop(
    as_matrix, seed, solver, classes, rows, size, intercept, l2, proximal, extra
):
    pairs, rng = random_pairs(seed, [(n, 4) for n in rows], classes), np.random.default_rng(seed)
    weights = [rng.uniform(0.2, 2, n) for n in rows] if extra == "weights" else None
    tasks = [(as_matrix(X), y) for X, y in pairs]
    tasks = [(*task, weights[m]) for m, task in enumerate(tasks)] if weights else tasks
    eta = (lambda stage: 0.02 / (1 + stage)) if extra == "schedule" else 0.02
    steps, every_step = [5, 2, 3][: len(rows)], extra == "every step"
    model = {"intercept": intercept, "l2": l2}
    method = {"solver": solver, "proximal": proximal}
    method |= {"correct_drift": solver == "gd" and extra == "drift"}
    options = {"batch_size": size, "seed": seed, "record": "step" if every_step else "stage"}
    run = seqgd.train(
        tasks, steps=steps, cycles=3, step_size=eta, analyze=False, **model, **method, **options
    )
    plain, order = Plain(pairs, classes=classes, weights=weights, **model), [*range(len(rows))] * 3
    path = plain.path(order, eta, steps, batch=batches(size, seed), every_step=every_step, **method)
    assert_close(run.history["weights"].to_list(), path, 1e-7 if solver == "adam" else 1e-12)


@MATRICES
def test_batches_are_dealt_without_replacement_and_scaled_to_the_task(as_matrix):
    """With a column for each row, a step moves just its batch's weights, by η (n/b) / 2."""
    task = as_matrix(np.eye(11)), np.resize([1, -1], 11)
    options = {"steps": 6, "cycles": 2, "step_size": 1e-9, "batch_size": 3, "record": "step"}
    run = seqgd.train([task], analyze=False, **options)
    moves = np.diff(run.history["weights"].to_list(), axis=0) * task[1] / (1e-9 * 11 / 3 / 2)
    drawn = moves.round()
    np.testing.assert_allclose(moves, drawn, atol=1e-6)
    assert (drawn.sum(axis=1) == 3).all()
    passes = drawn.reshape(4, 3, 11).sum(axis=1)
    assert passes.max() == 1
    assert len(np.unique(drawn.reshape(4, -1), axis=0)) == 4
    assert (seqgd.train([task], seed=1, analyze=False, **options).weights != run.weights).any()


@pytest.mark.parametrize("step", [0, 1, 2])
def test_every_batch_is_equally_likely(step):
    drawn = [tuple(sorted(batches(2, 0)(stage, step, 5))) for stage in range(3_000)]
    assert stats.chisquare([drawn.count(pair) for pair in combinations(range(5), 2)]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("solver", "size", "rule"),
    [
        ("gd", 5, lambda eta: eta * 5 / 20),
        ("gd", 50, lambda eta: eta),
        ("momentum", None, lambda eta: eta / 10),
        ("momentum", 5, lambda eta: eta / 40),
        ("adam", 5, lambda eta: 0.001),
        ("normalized", 5, np.sqrt),
    ],
)
def test_what_auto_means(solver, size, rule):
    pairs = random_pairs(0, [(20, 3), (10, 3)])
    descent = 4 / max(np.linalg.norm(X, 2) for X, _ in pairs) ** 2
    run = seqgd.train(pairs, cycles=1, solver=solver, batch_size=size, analyze=False)
    assert run.step_size == pytest.approx(rule(descent), rel=1e-12)


@MATRICES
@pytest.mark.parametrize("solver", SOLVERS)
def test_resuming_gives_the_same_bits(tmp_path, as_matrix, solver):
    tasks = [(as_matrix(X), y) for X, y in random_pairs(0, [(20, 3), (10, 3)], 3)]
    options = {"solver": solver, "batch_size": 4, "order": "random", "seed": 5, "analyze": False}
    seqgd.train(tasks, cycles=3, out=tmp_path, **options)
    resumed = seqgd.resume(tmp_path, tasks=tasks, cycles=7)
    whole = seqgd.train(tasks, cycles=7, record="last", **options)
    np.testing.assert_array_equal(resumed.weights, whole.weights)


@MATRICES
def test_normalized_steps_keep_their_length_until_the_gradient_is_zero(as_matrix):
    """At a margin of 500 the gradient's square underflows, and past 709 the gradient does."""
    task, options = (as_matrix([[0.6, 0.8]]), [1]), {"solver": "normalized", "step_size": 1.0}
    for cycles, length in ((50, 500), (100, 709.5)):
        run = seqgd.train([task], cycles=cycles, record="last", analyze=False, **options)
        assert np.linalg.norm(run.weights) == pytest.approx(length, abs=0.51)


@pytest.mark.parametrize("options", [{"solver": "momentum"}, {"correct_drift": True}])
def test_a_diverged_run_keeps_its_last_sound_state(options):
    pairs = random_pairs(0, [(20, 3)] * 2)
    options = options | {"l2": 2.0, "step_size": 4.5, "record": "last", "analyze": False}
    with pytest.raises(seqgd.RunError, match="diverged") as failure:
        seqgd.train(pairs, **options)
    state, method = failure.value.run._outcome.state, options.keys() & {"solver", "correct_drift"}
    order = [stage % 2 for stage in range(state.stage)]
    path = Plain(pairs, l2=2.0).path(order, 4.5, 10, **{key: options[key] for key in method})
    assert state.stage > 10
    assert_close(state.weights, path[-1])
    assert all(np.abs(array).max() < 1e151 for array in state.arrays.values())


class HeavyBall:
    """It changes its state in place, which must not let recording change the run."""

    def init(self, w):
        return {"velocity": np.zeros_like(w)}

    def update(self, gradient, state, w):
        state["velocity"] *= 0.9
        state["velocity"] += gradient + 0.5 * w
        return -0.01 * state["velocity"], state


@pytest.mark.parametrize("classes", [2, 3])
def test_a_users_optimiser_saves_but_does_not_resume(tmp_path, classes):
    pairs = random_pairs(0, [(20, 3), (10, 3)], classes)
    options = {"steps": 3, "cycles": 2, "batch_size": 6, "record": "step", "analyze": False}
    run = seqgd.train(pairs, solver=HeavyBall(), out=tmp_path, **options)
    method = {"solver": "momentum", "batch": batches(6, 0), "every_step": True}
    path = Plain(pairs, classes=classes, l2=1.0).path([0, 1] * 2, 0.01, 3, **method)
    assert_close(run.history["weights"].to_list(), path, 1e-13)
    np.testing.assert_array_equal(seqgd.load(tmp_path).weights, run.weights)
    with pytest.raises(seqgd.InputError, match="solver"):
        seqgd.resume(tmp_path, tasks=pairs, cycles=3)


def test_an_optimiser_that_breaks_the_protocol_is_named():
    pairs, solver = random_pairs(0, [(20, 3)]), HeavyBall()
    solver.update = lambda gradient, state, w, *, value: None
    with pytest.raises(seqgd.InputError, match=r"`solver` must answer update.*'value'"):
        seqgd.train(pairs, solver=solver)
    solver.update = lambda gradient, state, w: (0.1, state)
    with pytest.raises(seqgd.InputError, match=r"shape \(\) for weights of shape \(3,\)"):
        seqgd.train(pairs, solver=solver)


@pytest.mark.slow
def test_optax_agrees_with_the_built_in_adam():
    """To the precision of float32, which is JAX's default."""
    optax = pytest.importorskip("optax")
    pairs, options = random_pairs(0, [(20, 3), (10, 3)]), {"cycles": 3, "l2": 1.0, "analyze": False}
    theirs = seqgd.train(pairs, solver=optax.adam(0.01), **options)
    ours = seqgd.train(pairs, solver="adam", step_size=0.01, **options)
    assert_close(theirs.weights, ours.weights, 1e-4)
