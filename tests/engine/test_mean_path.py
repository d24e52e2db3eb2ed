"""Fast-forward in random and shuffled order, against seeds that are stepped."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from plain import assert_close, assert_contains, random_pairs, separable_pairs
from worked import SETTINGS, case

import seqgd
from seqgd.engine.forward.margins import SoftmaxRows
from seqgd.run import outcome_of

FIXTURES = Path(__file__).parent.parent / "fixtures/format2/forward"


def three_classes():
    rng, y = np.random.default_rng(0), np.arange(18) % 3
    X = 2 * np.eye(3, 4)[y] + rng.uniform(-0.6, 0.6, (18, 4))
    return [(X[y == label], y[y == label]) for label in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pairs", "options"),
    [
        (separable_pairs(0), {"order": "random"}),
        (separable_pairs(7, rows=3, columns=12), {"order": "shuffled", "loss": "exponential"}),
        (three_classes(), {"order": "random", "proximal": 2.0}),
        (three_classes(), {"order": "shuffled"}),
        (case("overlap"), {"order": "random", "step_size": 0.15}),
    ],
    ids=["random", "shuffled", "three classes", "three classes, shuffled", "non-separable"],
)
def test_twenty_seeds_end_about_one_spread_from_the_mean_path(pairs, options):
    options = {"cycles": 5_000, "steps": 2, "record": "last", "analyze": False, **options}
    in_weights, in_loss = [], []
    for seed in range(20):
        true = seqgd.train(pairs, seed=seed, **options)
        mean = seqgd.train(pairs, seed=seed, fast_forward=True, **options)
        report = outcome_of(mean).forward
        assert report.anchor[0].stage <= 1_024 * len(pairs)
        in_weights.append(np.linalg.norm(true.weights - mean.weights) / report.spread)
        excess = true.history["loss"][-1] / mean.history["loss"][-1] - 1
        in_loss.append(excess / report.spreads[-1][2])
    assert 0.5 < np.sqrt(np.mean(np.square(in_weights))) < 2
    assert np.sqrt(np.mean(np.square(in_loss))) < 2


def test_the_pull_of_noise_on_several_classes_against_finite_differences():
    rng = np.random.default_rng(0)
    ((X, y),) = random_pairs(0, [(7, 2)], classes=4)
    rows, w = SoftmaxRows(X, y, rng.standard_normal((4, 3))), rng.standard_normal(6)
    moves = 1e-4 * rng.standard_normal((3, 6))
    nearby = sum(rows.pulls(rows.margins(w + move)) for move in (*moves, *-moves))
    extra = nearby / 2 - len(moves) * rows.pulls(rows.margins(w))
    assert_close(rows.mean_extra_pulls(w, moves.T @ moves), extra, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["random", "shuffled"])
def test_the_mean_path_is_never_passed_off_as_the_seed(order):
    options = {"order": order, "seed": 3, **SETTINGS}
    run = seqgd.train(case("crossing"), cycles=1e100, fast_forward=True, **options)
    result = run.to_dict()
    stepped, mean = run.history.partition_by("method")
    own = seqgd.train(case("crossing"), cycles=int(stepped["cycle"][-1]), **options).history
    assert stepped["weights"].equals(own["weights"])
    assert mean["forgetting"].null_count() == mean["task"].null_count() == len(mean)
    assert result["forgetting"] is None
    assert 0 < result["fast_forward"]["spread"] < 0.1
    assert 1e100 * result["loss"] == pytest.approx(4, rel=1e-6)
    assert "mean path" in str(run)


def test_there_is_no_spread_where_no_draw_was_skipped():
    def spread(**options):
        run = seqgd.train(case("opposed"), fast_forward=True, **options)
        return run.to_dict()["fast_forward"]["spread"]

    assert (spread(order="random", cycles=500), spread(cycles=500)) == (0, None)


@pytest.mark.slow
@pytest.mark.parametrize("proximal", [0, 1])
def test_the_step_that_a_refusal_names_works(proximal):
    options = {"order": "random", "cycles": 1e9, "fast_forward": True, "proximal": proximal}
    with pytest.raises(seqgd.InputError) as caught:
        seqgd.train(case("overlap"), **options)
    step_size = float(re.search(r"`step_size=(.*?)`", str(caught.value))[1])
    run = seqgd.train(case("overlap"), step_size=step_size, **options)
    distance = np.linalg.norm(run.weights - run.analysis.minimizer)
    assert distance < run.to_dict()["fast_forward"]["spread"]


@pytest.mark.slow
def test_a_saved_mean_path_opens_and_extends(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    printed = json.loads((tmp_path / "printed.json").read_text())
    assert_contains(seqgd.load(tmp_path / "random").to_dict(), printed)
    longer = seqgd.resume(tmp_path / "random", cycles=1e9, tasks=case("opposed"))
    unbroken = seqgd.train(case("opposed"), order="random", cycles=1e9, fast_forward=True)
    assert_close(longer.weights, unbroken.weights)
    assert_close(outcome_of(longer).forward.spreads, outcome_of(unbroken).forward.spreads)
