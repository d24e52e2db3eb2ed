"""Orders that look at the model, and a list of cycles to record."""

import numpy as np
import pytest
from command import seqgd as command
from command import seqgd_json
from plain import Plain, assert_close, random_pairs, separable_pairs
from worked import CASES

import seqgd

SETTINGS = {"steps": 3, "step_size": 0.02, "analyze": False}


def trained(run):
    return run.history["task"][1:].to_list()


@pytest.mark.parametrize("classes", [2, 3])
def test_greedy_takes_the_highest_mean_loss_and_the_first_on_a_tie(classes):
    pairs = random_pairs(0, [(8, 3), (16, 3), (4, 3)], classes)
    plain, order = Plain(pairs, classes=classes), []
    for _ in range(18):
        w = plain.path(order, 0.02, 3)[-1]
        means = [round(plain.loss(m, w) / len(y), 12) for m, (_, y) in enumerate(pairs)]
        order.append(int(np.argmax(means)))
    run = seqgd.train(pairs, order="greedy", cycles=6, record="stage", **SETTINGS)
    assert trained(run) == list(map(str, order))
    assert order[0] == 0 < len(set(order)) - 1
    path = plain.path(order, 0.02, 3)
    assert_close(run.weights, path[-1])
    assert run.history["forgetting"][-1] == pytest.approx(plain.forgetting(order[-3:], path))


@pytest.mark.parametrize("rows", [3, 7, 10, 11, 23, 49])
def test_a_tie_at_the_start_does_not_depend_on_rounding(rows):
    pairs = random_pairs(1, [(rows, 2), (6, 2), (13, 2), (29, 2), (100, 2)])
    assert trained(seqgd.train(pairs, order="greedy", cycles=1, record="stage"))[0] == "0"


def test_a_function_sees_each_stage_and_cannot_change_the_weights():
    pairs, seen = dict(zip("ab", random_pairs(0, [(5, 2)] * 2), strict=True)), []

    def choose(stage, weights):
        seen.append((stage, weights.copy()))
        weights[:] = np.nan
        return "ab"[stage % 3 == 0]

    run = seqgd.train(pairs, order=choose, cycles=4, **SETTINGS)
    path = Plain(list(pairs.values())).path([int(s % 3 == 0) for s in range(8)], 0.02, 3)
    assert [stage for stage, _ in seen] == list(range(8))
    assert_close([*(w for _, w in seen), run.weights], path)
    with pytest.raises(seqgd.InputError, match="`order` names 'c', but the tasks are 'a', 'b'"):
        seqgd.train(pairs, order=lambda *_: "c")


def test_a_task_called_greedy_keeps_its_meaning():
    pairs = dict(zip(["other", "greedy"], random_pairs(0, [(5, 2)] * 2), strict=True))
    assert trained(seqgd.train(pairs, order="greedy", cycles=3, record="stage")) == ["greedy"] * 3


def test_metrics_of_a_long_greedy_run_are_those_of_every_stage_recorded():
    pairs = random_pairs(3, [(9, 3)] * 3)
    runs = [
        seqgd.train(pairs, order="greedy", cycles=400, record=record, **SETTINGS)
        for record in ("log", "stage")
    ]
    for name in ("backward_transfer", "forward_transfer", "forgetting_since_last_visit"):
        assert runs[0].metrics[name] == runs[1].metrics[name] is not None
    assert len(runs[0].stage_accuracy) < 300


def test_greedy_resumes_to_the_same_bits_and_keeps_the_angle(tmp_path):
    pairs = separable_pairs(0)
    seqgd.train(pairs, order="greedy", cycles=7, out=tmp_path)
    resumed = seqgd.resume(tmp_path, cycles=30, tasks=pairs)
    unbroken = seqgd.train(pairs, order="greedy", cycles=30)
    assert resumed.to_dict() == unbroken.to_dict()
    assert seqgd.load(tmp_path).history.equals(unbroken.history)
    assert unbroken.history["angle"][-1] < unbroken.history["angle"][1]
    assert {verdict.verdict for verdict in unbroken.verdicts} == {"not applicable"}


def test_a_run_with_a_function_opens_but_does_not_resume(tmp_path):
    pairs = separable_pairs(0)
    run = seqgd.train(pairs, order=lambda stage, _: stage % 2, cycles=3, out=tmp_path)
    assert seqgd.load(tmp_path).history.equals(run.history)
    with pytest.raises(seqgd.InputError, match="not saved"):
        seqgd.resume(tmp_path, cycles=5, tasks=pairs)


@pytest.mark.parametrize(("cycles", "far"), [(60, False), (10**40, True)])
def test_a_list_of_cycles_is_recorded_with_the_start_and_the_end(cycles, far):
    wanted = [50, 3, 3, 10**20 + 10**19, 10**50]
    options = {"cycles": cycles, "fast_forward": far, "analyze": False}
    run, whole = (seqgd.train(separable_pairs(1), record=it, **options) for it in (wanted, "log"))
    kept = sorted({0, cycles, *(cycle for cycle in wanted if cycle < cycles)})
    assert run.history["cycle"].to_list() == list(map(float, kept))
    assert_close(run.weights, whole.weights, 1e-8)
    assert run.history["loss"][2] == whole.history.filter(cycle=50)["loss"].item()


@pytest.mark.slow
def test_a_list_on_the_command_line_is_kept_by_resume(tmp_path):
    seqgd_json(
        "run", CASES / "opposed.csv", "--record", "2,1e1,40", "--cycles", 20, "--out", tmp_path
    )
    command("resume", tmp_path, "--cycles", 50)
    assert seqgd.load(tmp_path).history["cycle"].to_list() == [0, 2, 10, 40, 50]
    assert "--record" in command("run", CASES / "opposed.csv", "--record", "2.5", status=2).stderr
