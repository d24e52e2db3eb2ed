"""Researchers' own variants of the algorithm."""

import itertools

import numpy as np
import pytest
from plain import Plain, assert_close, separable_pairs
from scipy import sparse, special

import seqgd

PAIRS = separable_pairs(0)
EXPONENTIAL = seqgd.Loss(lambda u: np.exp(-u), lambda u: -np.exp(-u), smoothness=1)


def decaying(stage):
    return 0.05 / (1 + stage)


@pytest.mark.parametrize("steps", [[1, 4, 2], {"2": 2, "0": 1, "1": 4}])
def test_a_k_for_each_task(steps):
    run = seqgd.train(PAIRS, steps=steps, cycles=5, step_size=0.05)
    assert_close(run.weights, Plain(PAIRS).path([0, 1, 2] * 5, 0.05, [1, 4, 2])[-1])
    assert run.history["step"][-1] == 35
    assert run.to_dict()["steps"] == {"0": 1, "1": 4, "2": 2}


def test_a_step_size_for_each_stage():
    run = seqgd.train(PAIRS, steps=3, cycles=5, step_size=decaying)
    assert_close(run.weights, Plain(PAIRS).path([0, 1, 2] * 5, decaying, 3)[-1])


def growing_steps(stage):
    return 1 + stage % 4


def growing_proximal(stage):
    return 0.5 * stage


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("record", ["log", "step"])
def test_schedules_for_steps_and_proximal_are_the_plain_loop(form, record):
    tasks = [(form(X), y) for X, y in PAIRS]
    run = seqgd.train(
        tasks, steps=growing_steps, proximal=growing_proximal, cycles=5, record=record
    )
    signed = [np.asarray(X) * np.where(np.asarray(y) > 0, 1, -1)[:, None] for X, y in PAIRS]
    step_size = 1 / (max(np.linalg.norm(Z, 2) ** 2 for Z in signed) / 4 + growing_proximal(14))
    w = np.zeros(signed[0].shape[1])
    for stage, Z in enumerate(signed * 5):
        anchor = w
        for _ in range(growing_steps(stage)):
            pull = growing_proximal(stage) * (w - anchor)
            w = w - step_size * (pull - special.expit(-Z @ w) @ Z)
    assert_close(run.weights, w)
    assert run.history["step"][-1] == sum(map(growing_steps, range(15)))


def test_a_run_with_schedules_opens_and_says_what_it_cannot_do(tmp_path):
    options = {"steps": growing_steps, "proximal": growing_proximal, "cycles": 3}
    run = seqgd.train(PAIRS, **options, out=tmp_path)
    opened = seqgd.load(tmp_path)
    assert opened.to_dict() == run.to_dict()
    assert opened.to_dict()["steps"] is None
    assert "a schedule for `steps` and a schedule for `proximal`" in " ".join(str(opened).split())
    assert {verdict.verdict for verdict in opened.verdicts} == {"not applicable"}
    with pytest.raises(seqgd.InputError, match="functions are not saved"):
        seqgd.resume(tmp_path, cycles=5, tasks=PAIRS)
    with pytest.raises(seqgd.InputError, match="schedule for `steps`"):
        seqgd.train(PAIRS, **options, fast_forward=True)
    with pytest.raises(seqgd.InputError, match="`steps` is only a limit"):
        seqgd.train(PAIRS, steps=growing_steps, solver="newton")


@pytest.mark.parametrize(
    ("name", "value"), [("steps", 0), ("steps", 1.5), ("steps", [1]), ("proximal", -1)]
)
def test_a_bad_value_of_a_schedule_is_refused_with_its_stage(name, value):
    with pytest.raises(seqgd.InputError, match=f"At stage 7, `{name}` must be"):
        seqgd.train(PAIRS, **{name: lambda stage: value if stage == 7 else 1})


def test_an_endless_order():
    order = (str(stage * stage % 3) for stage in itertools.count())
    run = seqgd.train(PAIRS, steps=3, cycles=5, step_size=0.05, order=order)
    assert_close(run.weights, Plain(PAIRS).path([s * s % 3 for s in range(15)], 0.05, 3)[-1])


def test_an_order_that_runs_out_ends_the_run_and_says_so():
    with pytest.warns(seqgd.SeqgdWarning, match="ends after 4 of 300 stages"):
        run = seqgd.train(PAIRS, steps=3, step_size=0.05, order=iter("2010"))
    assert_close(run.weights, Plain(PAIRS).path([2, 0, 1, 0], 0.05, 3)[-1])
    assert (run.status, run.cycles, run.to_dict()["forgetting"]) == ("finished", 1, None)


@pytest.mark.parametrize("start", [None, "late"])
def test_a_loss_of_ones_own(start):
    if start:
        start = 30 * seqgd.analyze(PAIRS, intercept=True).max_margin_weights
    own, built_in = (
        seqgd.train(PAIRS, loss=loss, intercept=True, start=start)
        for loss in (EXPONENTIAL, "exponential")
    )
    assert own.step_size == built_in.step_size
    assert_close(own.weights, built_in.weights)
    for column in ("loss", "forgetting"):
        np.testing.assert_allclose(own.history[column], built_in.history[column], rtol=1e-7)


def test_a_loss_of_the_wrong_shape_is_refused():
    with pytest.raises(seqgd.InputError, match="one number for each"):
        seqgd.train(PAIRS, loss=seqgd.Loss(np.sum, np.sign, 1))


VARIANTS = {
    "a K for each task": lambda: {"steps": [1, 2, 3]},
    "a step-size schedule": lambda: {"step_size": decaying},
    "a custom order": lambda: {"order": itertools.cycle("012")},
    "a custom loss": lambda: {"loss": EXPONENTIAL},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_what_no_longer_applies_says_so(tmp_path, variant):
    run = seqgd.train(PAIRS, out=tmp_path, **VARIANTS[variant]())
    assert {(v.verdict, variant in v.reason) for v in run.verdicts} == {("not applicable", True)}
    assert seqgd.load(tmp_path).to_dict() == run.to_dict()
    with pytest.raises(seqgd.InputError, match=variant):
        seqgd.train(PAIRS, fast_forward=True, **VARIANTS[variant]())
    if variant == "a K for each task":
        longer = seqgd.train(PAIRS, cycles=150, steps=[1, 2, 3])
        assert seqgd.resume(tmp_path, cycles=150, tasks=PAIRS).history.equals(longer.history)
    else:
        with pytest.raises(seqgd.InputError, match=variant):
            seqgd.resume(tmp_path, cycles=150, tasks=PAIRS)
