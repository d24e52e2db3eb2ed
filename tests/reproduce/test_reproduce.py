"""`seqgd reproduce` passes, and each of its checks fails on a run that breaks the claim."""

import json
from dataclasses import replace

import numpy as np
import pytest
from command import seqgd as seqgd_command
from worked import EXPECTED, case

import seqgd
from seqgd.reproduce import checks, cyclic, examples, horizons, page
from seqgd.reproduce.results import Check, Section
from seqgd.run import Run, outcome_of, provenance_of, results_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::seqgd.SeqgdWarning")]


def failures(found):
    return {check.name.split(".")[1] for check in found if not check.passed}


def altered(run, field, change):
    """`run`, with one field of its records changed."""
    records = outcome_of(run).records.copy()
    records[field] = change(records)
    outcome = replace(outcome_of(run), records=records)
    return Run(outcome, provenance_of(run), results_of(run).findings)


@pytest.fixture(scope="module")
def opposed():
    return examples.opposed()


def test_every_check_passes(reproduction):
    folder, status, document = reproduction
    assert [check["name"] for check in document["checks"] if not check["passed"]] == []
    assert (status, document["passed"]) == (0, True)
    values = {check["name"]: check["value"] for check in document["checks"]}
    assert len(values) == len(document["checks"])
    subjects = {name.split(".")[0] for name in values}
    small = {"crossing", "opposed", "aligned", "random", "overlap"}
    assert subjects == {*small, "digits", "digits_random"}
    # Sequential Max-Margin ends at (12, 1, 1) / 11, and ŵ is (1, 0, 0).
    assert values["crossing.max_margin_elsewhere"] == pytest.approx(np.arctan(np.sqrt(2) / 12))
    assert values["crossing.first_direction"] > np.pi / 2
    text = (folder / "report.html").read_text("utf-8")
    assert f"All {len(values)} checks passed" in text
    assert ("<b>6.72°</b>" in text, "radians" in text) == (True, False)


def test_the_small_tasks_are_the_worked_cases():
    tasks = {"overlap": examples.overlap(1.0)}
    tasks |= {name: getattr(examples, name)().tasks for name in ("crossing", "opposed", "aligned")}
    assert tasks.keys() <= EXPECTED.keys()
    for name, own in tasks.items():
        for task, (X, y) in case(name).items():
            np.testing.assert_array_equal(own[task][0], X * y[:, None])


def test_a_failed_check_is_shown_and_exits_with_1(monkeypatch, tmp_path):
    def too_short():
        run = seqgd.train(case("crossing"), step_size="theory")
        return Section("Too short", "", checks.limits("short", [run], run.analysis), [])

    monkeypatch.setattr(page, "experiments", lambda: [too_short])
    result = seqgd_command("reproduce", "--out", tmp_path, "--json", status=None)
    assert (result.exit_code, json.loads(result.stdout)["passed"]) == (1, False)
    assert "short.loss" in result.stderr
    assert "checks failed" in (tmp_path / "report.html").read_text("utf-8")

    refused = seqgd_command("reproduce", "--out", tmp_path, status=None)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (2, True)
    assert "FAILED" in seqgd_command("reproduce", "--out", tmp_path, "--overwrite", status=1).stdout


def test_nan_fails():
    assert not Check("name", "claim", "measure", np.nan).passed


def test_the_limits_fail_for_the_worst_run(opposed):
    stuck = seqgd.train(opposed.tasks, step_size=0.1, l2=1.0, cycles=1000)
    found = checks.limits("x", [opposed.run, stuck], opposed.analysis)
    assert failures(found) == {"step_size", "loss", "margins", "direction", "rho"}
    early = seqgd.train(opposed.tasks, step_size="theory")
    assert not checks.verdicts("x", early).passed


def test_a_start_along_the_limit_shows_no_turning():
    from_zero = seqgd.train(case("crossing"), step_size="theory", cycles=1)
    assert not checks.starts_elsewhere("x", from_zero, np.array([1.0, 0, 0])).passed


def test_the_rates_fail_on_slower_decay(opposed):
    def slowed(field):
        return altered(opposed.run, field, lambda it: (it[field].T * it["cycle"] ** 0.1).T)

    run = slowed("task_loss")
    found = [checks.loss_rate("x", run), checks.loss_forecast("x", [run], opposed.analysis)]
    assert failures(found) == {"loss_rate", "loss_forecast"}
    found = checks.forgetting("x", slowed("forgetting"), opposed.analysis)
    assert failures(found) == {"forgetting_bounds", "forgetting_rate", "forgetting_forecast"}


def test_the_signs_fail_when_they_are_wrong(opposed):
    aligned = examples.aligned().run
    assert not checks.always_forgets("x", aligned).passed
    assert not checks.changes_sign("x", opposed.run).passed
    negated = altered(opposed.run, "forgetting", lambda records: -records["forgetting"])
    assert "forgetting_bounds" in failures(checks.forgetting("x", negated, opposed.analysis))


def test_the_baselines_fail_when_they_swap_places(opposed):
    unfinished = replace(opposed.alone()[0], cycles=1)
    skewed = replace(opposed, tasks=seqgd.Tasks([([[1, 0], [1, 9], [9, 9]], [1, 1, 1])]), cycles=1)
    toward_joint = np.outer([1, 2, 3], [1, 0])
    found = cyclic.baseline_checks(opposed, [opposed, skewed], unfinished, toward_joint)
    assert failures(found) == {check.name.split(".")[1] for check in found}


def test_the_spread_fails_for_an_early_run_and_a_seed_that_went_elsewhere(opposed):
    options = {"order": "random", "cycles": 2_000, "analyze": False}
    run = seqgd.train(opposed.tasks, step_size=1e-5, fast_forward=True, **options)
    elsewhere = seqgd.train(opposed.tasks, step_size=2e-5, **options)
    assert failures(checks.spread("x", run, elsewhere)) == {"stepped", "spread"}


def test_the_horizon_checks_fail_at_another_rate():
    cycles = horizons._HORIZONS
    slow, fast = (horizons.Ladder(1 / cycles, cycles**-power) for power in (1.0, 3.0))
    assert failures(horizons.ladder_checks(slow, fast, slow)) == {
        "rate_as_printed",
        "rate",
        "units",
    }
