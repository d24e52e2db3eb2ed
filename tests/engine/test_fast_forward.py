"""Fast-forward against reference values, direct stepping and exact solutions."""

import math
import re
import warnings

import numpy as np
import pytest
from plain import assert_close, random_pairs, separable_pairs
from scipy import linalg, sparse
from worked import EXPECTED, SEPARABLE, SETTINGS, case

import seqgd
from benchmarks.forward import real_tasks
from seqgd.engine.forward import driver
from seqgd.engine.forward.cycle import CycleMap
from seqgd.training import forwarding


def forward(tasks, cycles, **options):
    return seqgd.train(tasks, cycles=cycles, fast_forward=True, **options)


def gap(weights, truth):
    return np.linalg.norm(weights - truth) / np.linalg.norm(truth)


@pytest.mark.slow
@pytest.mark.parametrize("name", SEPARABLE)
def test_reference_far_runs(name):
    run = forward(case(name), 1e100, **SETTINGS)
    assert run.cycles == 10**100
    for expected in EXPECTED[name]["far_runs"]:
        row = run.history.filter(cycle=expected["cycles"]).row(0, named=True)
        np.testing.assert_allclose(row["weights"], expected["weights"], rtol=0, atol=1e-6)
        for key in ("loss", "forgetting"):
            assert row[key] == pytest.approx(expected[key], rel=1e-4, abs=0)
    switch = run.to_dict()["fast_forward"]["switch"]
    assert ((run.history["method"] == "stepped") == (run.history["cycle"] <= switch)).all()


@pytest.mark.slow
def test_the_digits_table():
    history = forward(seqgd.datasets.digits(), 1e100, intercept=True).history
    table = [(1e5, 77_172, 1.790e6, 0.140), (1e12, 83_433, 2.057e6, 0.0475)]
    for cycle, loss, forgetting, sine in [*table, (1e100, 83_474, 2.074e6, 0.00554)]:
        row = history.filter(cycle=cycle).row(0, named=True)
        assert round(cycle * row["loss"]) == loss
        assert float(f"{cycle**2 * row['forgetting']:.4g}") == forgetting
        assert float(f"{math.sin(row['angle']):.3g}") == sine


@pytest.mark.slow
def test_digits_at_the_certified_step_meet_the_forecasts():
    run = forward(seqgd.datasets.digits(), 1e100, intercept=True, step_size="theory")
    result, forecast = run.to_dict(), run.analysis.forecast
    assert run.step_size < 1e-12
    assert 1e100 * result["loss"] == pytest.approx(forecast.loss, rel=1e-3)
    assert 1e200 * result["forgetting"] == pytest.approx(forecast.forgetting, rel=1e-3)


def sine(weights, direction):
    along = np.vdot(weights, direction) / np.vdot(direction, direction) * direction
    return np.linalg.norm(weights - along) / np.linalg.norm(weights)


@pytest.fixture(scope="module")
def real():
    return real_tasks()


def test_wine_meets_its_forecasts(real):
    tasks, options = real["wine"]
    result = forward(tasks, 1e100, **options).to_dict()
    assert 1e100 * result["loss"] == pytest.approx(134.59006, rel=1e-6)
    assert 1e200 * result["forgetting"] == pytest.approx(296.336, rel=1e-4)
    assert round(math.sin(result["angle"]), 5) == 0.00885


@pytest.mark.slow
@pytest.mark.parametrize("step_size", ["auto", "theory"])
def test_the_thin_margin_of_breast_cancer(real, step_size):
    tasks, options = real["breast cancer"]
    run = forward(tasks, 1e100, step_size=step_size, record="last", **options)
    result, expected = run.to_dict(), 1 / (0.001392517**2 * 10 * run.step_size)
    assert 1e100 * result["loss"] == pytest.approx(expected, rel=1e-5)
    assert 1e200 * result["forgetting"] == pytest.approx(run.analysis.forecast.forgetting, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settled", "angle"),
    [("iris", 21.232355, 0.0320), ("digits, odd against even", 66.100707, 0.0183)],
)
def test_part_of_the_weights_settles_and_the_rest_turns(real, name, settled, angle):
    tasks, options = real[name]
    run = forward(tasks, 1e100, record="last", **options)
    X, y = map(np.concatenate, zip(*tasks, strict=True))
    X = (X - X.mean(axis=0)) / X.std(axis=0) if "scale" in options else X
    X, drift = np.c_[X, np.ones(len(X))], run.analysis.drift_direction
    if drift.ndim > 1:
        own = np.eye(len(drift))
        X = np.vstack([np.kron(own[label] - own, x) for x, label in zip(X, y, strict=True)])
    settling = linalg.orth(X[np.abs(X @ drift.ravel()) < 0.5].T)
    inside = settling @ (run.weights.ravel() @ settling)
    assert np.linalg.norm(inside) == pytest.approx(settled, abs=1e-6)
    assert round(sine(run.weights.ravel() - inside, drift.ravel()), 4) == angle


def with_duplicate_columns(pairs):
    return [(np.c_[X, X[:, :2], np.zeros(len(X))], y) for X, y in pairs]


SETTINGS_TO_COMPARE = {
    "plain": (separable_pairs(0), {}),
    "intercept": (separable_pairs(1), {"intercept": True, "scale": "standard"}),
    "exponential": (separable_pairs(2), {"loss": "exponential"}),
    "listed": (separable_pairs(3), {"order": ["2", "0", "0", "1"]}),
    "a task left out": (separable_pairs(4), {"order": ["2", "0"]}),
    "small step": (separable_pairs(5), {"step_size": 1e-6}),
    "middling step": (separable_pairs(6), {"step_size": 1e-4}),
    "wide": (separable_pairs(7, rows=3, columns=30), {"start": np.linspace(-1, 1, 30)}),
    "dependent columns": (with_duplicate_columns(separable_pairs(8)), {"intercept": True}),
    "flat at first": (separable_pairs(9), {"start": [300, -300, 300, -300]}),
    "non-separable": (random_pairs(0, [(9, 3)] * 3), {"step_size": 1e-6}),
    "partly separable": (list(case("boundary").values()), SETTINGS),
}


@pytest.mark.parametrize(
    ("pairs", "options"), SETTINGS_TO_COMPARE.values(), ids=SETTINGS_TO_COMPARE
)
def test_agrees_with_stepping_and_knows_its_error(pairs, options):
    assert_agrees(pairs, 100_000, **{"steps": 3, "analyze": False, **options})


def assert_agrees(pairs, cycles, **options):
    direct, run = seqgd.train(pairs, cycles=cycles, **options), forward(pairs, cycles, **options)
    report = run.to_dict()["fast_forward"]
    assert report["switch"] < cycles / 5
    assert run.history.columns == direct.history.columns
    assert run.history["cycle"].equals(direct.history["cycle"])
    ours, theirs = (each.history[1:] for each in (run, direct))
    gaps = list(map(gap, ours["weights"].to_numpy(), theirs["weights"].to_numpy()))
    assert max(gaps) <= report["weight_error"] <= 1e-7
    np.testing.assert_allclose(ours["loss"], theirs["loss"], rtol=report["loss_error"])
    floor = 1e-12 * theirs["loss"][-1] / cycles
    np.testing.assert_allclose(ours["forgetting"], theirs["forgetting"], rtol=1e-4, atol=floor)
    assert run.metrics == direct.metrics
    return run


def tasks_in(regime, classes, rng):
    """Clusters far apart; or rows that occur with every label, with or without a few others."""
    columns, y = int(rng.integers(2, 5)), np.arange(4 * classes) % classes
    if regime == "separable":
        X = 2 * np.eye(classes)[y] + rng.uniform(-0.4, 0.4, (len(y), classes))
    else:
        X = rng.standard_normal((8, columns)).repeat(classes, axis=0)
        X, y = np.r_[X, X[::5]], np.r_[y, y, rng.integers(classes, size=len(X[::5]))]
    if regime == "partly-separable":
        marked = np.c_[rng.standard_normal((3, columns)), rng.uniform(0.5, 2, 3)]
        X, y = np.r_[np.c_[X, np.zeros(len(X))], marked], np.r_[y, 0, 0, 0]
    X = X @ linalg.qr(rng.standard_normal((X.shape[1],) * 2))[0]
    rows = rng.permutation(len(y)) if rng.random() < 0.5 else np.argsort(y, kind="stable")
    return [(X[part], y[part]) for part in np.array_split(rows, rng.integers(2, 5))]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3, 4, 5])
@pytest.mark.parametrize("regime", ["separable", "non-separable", "partly-separable"])
def test_every_regime_and_number_of_classes_agrees_with_stepping(regime, classes):
    rng = np.random.default_rng([len(regime), classes])
    pairs = tasks_in(regime, classes, rng)
    options = {
        "steps": int(rng.integers(1, 5)),
        "intercept": bool(rng.integers(2)),
        "proximal": rng.choice([0, 3.0]),
        "step_size": "auto" if regime != "non-separable" else 10 ** rng.uniform(-4.5, -3),
    }
    assert assert_agrees(pairs, 20_000, **options).analysis.regime == regime


@pytest.mark.parametrize("proximal", [1, 10])
def test_a_proximal_term_only_shortens_a_late_stage(proximal):
    result = forward(case("opposed"), 1e100, proximal=proximal, **SETTINGS).to_dict()
    length = (1 - (1 - 0.05 * proximal) ** 5) / proximal
    assert 1e100 * result["loss"] == pytest.approx(1 / length, rel=1e-6)
    assert 1e200 * result["forgetting"] == pytest.approx(0.375 / length, rel=1e-6)


def test_a_list_of_cycles_is_recorded():
    listed = [3, 1_234, 1_235, 10**50]
    history = forward(case("opposed"), 1e60, record=listed, **SETTINGS).history
    assert history["cycle"].to_list() == [0, *map(float, listed), 1e60]
    direct = seqgd.train(case("opposed"), cycles=1_235, record=listed[:3], **SETTINGS).history
    np.testing.assert_allclose(history["forgetting"][1:4], direct["forgetting"][1:], rtol=1e-7)


def test_the_warning_filters_are_never_touched(monkeypatch):
    """They belong to the whole process, so changing them even briefly is unsafe among threads."""
    real, seen = CycleMap.displacement, []

    def watched(*arguments):
        seen.append(list(warnings.filters))
        return real(*arguments)

    monkeypatch.setattr(CycleMap, "displacement", watched)
    forward(case("opposed"), 1e4, analyze=False)
    assert seen
    assert all(filters == warnings.filters for filters in seen)


def test_the_error_estimate_holds_at_1e100():
    """One row of the exponential loss has e^w = ηKJ + O(ln J)."""
    run = forward([([[1.0]], [1])], 1e100, loss="exponential", step_size=0.5, steps=2)
    report = run.to_dict()["fast_forward"]
    assert abs(run.weights[0] / math.log(1e100) - 1) <= report["weight_error"] < 1e-8
    assert abs(run.history["loss"][-1] * 1e100 - 1) <= report["loss_error"]


@pytest.mark.slow
def test_sparse_rows_go_where_dense_ones_do():
    pairs = separable_pairs(0, rows=4, columns=20)
    wide = [(sparse.hstack([X, sparse.csr_array((4, 50_000))]), y) for X, y in pairs]
    options = {"record": "last", "intercept": True, "analyze": False}
    dense, thin = forward(pairs, 1e30, **options).model, forward(wide, 1e30, **options).model
    assert_close(thin.coef, np.r_[dense.coef, np.zeros(50_000)], 1e-8)


def test_a_listed_order_has_its_own_limits():
    result = forward(case("opposed"), 1e100, order=["A", "A", "B"], **SETTINGS).to_dict()
    assert 1e100 * result["loss"] == pytest.approx(3, rel=1e-6)
    assert 1e200 * result["forgetting"] == pytest.approx(7 / 12, rel=1e-6)


def test_forgetting_below_the_floor_has_no_sign():
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 2)))[0]
    history = forward([([row], [1]) for row in rotation], 1e40).history
    assert set(history.filter(method="integrated")["forgetting"]) == {0.0}


@pytest.mark.slow
@pytest.mark.parametrize("columns", [lambda pairs: pairs, with_duplicate_columns])
def test_the_limit_cycle_of_non_separable_tasks(columns):
    pairs = columns(list(case("overlap").values()))
    run, direct = forward(pairs, 1e100, **SETTINGS), seqgd.train(pairs, cycles=2_000, **SETTINGS)
    report = run.to_dict()["fast_forward"]
    assert_close(run.weights, direct.weights, 1e-12)
    assert_close(report["limit_cycle"], direct.weights, 1e-12)
    assert run.history["forgetting"][-1] == pytest.approx(direct.history["forgetting"][-1])
    distance = np.linalg.norm(direct.weights - direct.analysis.minimizer)
    assert report["limit_cycle_distance"] == pytest.approx(distance)


def test_separable_tasks_have_no_limit_cycle():
    assert forward(case("opposed"), 1e20).to_dict()["fast_forward"]["limit_cycle"] is None


@pytest.mark.slow
@pytest.mark.parametrize("cycles", [1e12, 1e100])
def test_the_horizon_step_reaches_the_minimizer(cycles):
    run = forward(case("overlap"), cycles, step_size="theory")
    assert np.linalg.norm(run.weights - EXPECTED["overlap"]["minimizer"]) < 1e-8


def test_a_short_run_is_simply_stepped():
    assert forward(case("opposed"), 20).history.equals(
        seqgd.train(case("opposed"), cycles=20).history
    )


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (case("boundary"), {"order": "random"}, "partly separable.*random.*`order='cyclic'`"),
        (case("overlap"), {"order": "shuffled"}, "non-separable.*shuffled.*`step_size="),
        (case("opposed"), {"order": "greedy"}, "an order that looks at the model"),
        (case("opposed"), {"solver": "adam"}, "the adam solver"),
        (case("opposed"), {"batch_size": 2}, "mini-batches"),
        (case("opposed"), {"task_weight": {"A": 2}}, "weighted rows"),
        (case("opposed"), {"l2": 1}, "l2 penalty"),
        (case("opposed"), {"correct_drift": True}, "drift correction"),
        (case("opposed"), {"record": "cycle"}, "`record='log'`"),
        ([(np.eye(501), np.arange(501) % 3)], {}, "at most 1,000.*2 times for 3 classes"),
        ([(sparse.eye_array(1_001), np.arange(1_001) % 2)], {}, "at most 1,000"),
    ],
)
def test_refusals(pairs, options, message):
    with pytest.raises(seqgd.InputError, match=message):
        forward(pairs, 1e30, **options)


@pytest.mark.slow
def test_a_drift_lost_in_rounding_is_refused_with_a_horizon_that_works(monkeypatch):
    """As happens to partly separable tasks whose regime the theory cannot decide."""
    monkeypatch.setattr(forwarding, "_regime", lambda work: driver.Regime())
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 2)))[0]
    pairs = [(X @ rotation, y) for X, y in case("boundary").values()]
    with pytest.raises(seqgd.RunError, match="lost in rounding") as caught:
        forward(pairs, 1e100, **SETTINGS)
    assert set(caught.value.run.history["method"]) == {"stepped"}
    most = float(re.search(r"past (\S+) cycles", str(caught.value))[1])
    run = forward(pairs, most, **SETTINGS)
    monkeypatch.undo()
    truth = forward(case("boundary"), most, **SETTINGS).weights @ rotation
    assert gap(run.weights, truth) <= run.to_dict()["fast_forward"]["weight_error"]


def test_a_cycle_that_never_settles_is_refused(monkeypatch):
    monkeypatch.setattr(driver, "_STEPPING_WORK", 1 << 24)
    with pytest.raises(seqgd.RunError, match=r"identity.*lower `step_size"):
        forward([([[1.0], [1.0], [1.0]], [1, 1, -1])], 1e30, step_size=10, steps=1)


def test_a_smooth_path_that_the_run_would_leave_is_refused(monkeypatch):
    """The pulls balance at w = 0.69, where the step overshoots. The run is still there, barely."""
    monkeypatch.setattr(driver, "_STEPPING_WORK", 1 << 20)
    options = {"step_size": 3.003, "steps": 1, "start": [math.log(2)], "analyze": False}
    pairs = [([[1.0], [1.0], [1.0]], [1, 1, -1])]
    with pytest.raises(seqgd.RunError, match="oscillates"):
        forward(pairs, 1e30, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pairs", "first", "options"),
    [
        (case("aligned"), 20, {}),
        (case("aligned"), 1e6, {}),
        (case("aligned"), 1e6, {"order": "shuffled"}),
        (tasks_in("partly-separable", 3, np.random.default_rng(0)), 1e3, {"steps": 1}),
    ],
)
def test_extending_gives_the_bits_of_an_unbroken_run(tmp_path, pairs, first, options):
    forward(pairs, first, out=tmp_path, **SETTINGS | options)
    extended = seqgd.resume(tmp_path, cycles=1e15, tasks=pairs)
    unbroken = forward(pairs, 1e15, **SETTINGS | options)
    assert extended.history.equals(unbroken.history)
    assert extended.to_dict() == unbroken.to_dict()
