"""Programs and pickles of an earlier release keep working."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from plain import assert_close, assert_contains
from sklearn.base import clone
from surface import RELEASED, surface

import seqgd

FIXTURES = Path(__file__).parent / "fixtures"
PICKLES = FIXTURES / "format1/pickles"
EXPECTED = json.loads((PICKLES / "expected.json").read_text())
"""What each object gave before it was pickled."""


def unpickled(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


def test_no_public_name_keyword_flag_or_key_has_gone(tmp_path):
    released = set(RELEASED.read_text().splitlines())
    assert sorted(released - surface(tmp_path)) == []


def test_pickled_tasks_train_as_they_did():
    tasks, then = unpickled("tasks"), EXPECTED["tasks"]
    assert [list(tasks.names), list(tasks.features)] == [then["names"], then["features"]]
    options = {"scale": "standard", "l2": 0.5, "correct_drift": True, "cycles": 20}
    run = seqgd.train(tasks, intercept=True, test=tasks, **options)
    assert_close(run.weights, then["weights"])


def test_a_pickled_model_predicts_as_it_did():
    model, then = unpickled("model"), EXPECTED["model"]
    assert list(model.features) == then["features"]
    assert_close(model.predict_proba(pl.DataFrame(EXPECTED["rows"])), then["probabilities"])


def test_a_pickled_estimator_predicts_trains_on_and_clones():
    estimator, then = unpickled("estimator"), EXPECTED["estimator"]
    X, y = np.array(then["X"]), np.array(then["y"])
    assert_contains(estimator.get_params(), then["parameters"])
    assert_close(estimator.predict_proba(X), then["probabilities"])
    assert_close(clone(estimator).fit(X, y, tasks=[0] * 6 + [1] * 6).coef_, then["coef"])
    assert_close(estimator.partial_fit(X, y).coef_, then["coef_after_partial_fit"])


@pytest.mark.parametrize("name", ["run", "drift_corrected_run"])
def test_a_pickled_run_opens_whole_and_saves(name, tmp_path):
    run = unpickled(name)
    assert_contains(run.to_dict(), EXPECTED[name])
    assert run.history["cycle"][-1] == EXPECTED[name]["cycles"]
    assert "Accuracy" in str(run)
    run.save(tmp_path)
    assert_contains(seqgd.load(tmp_path).to_dict(), EXPECTED[name])


def test_pickles_with_weights_and_newtons_state_open_whole():
    folder = FIXTURES / "format2/pickles"
    then = json.loads((folder / "expected.json").read_text())
    tasks, run, model, estimator = (
        pickle.loads((folder / f"{name}.pickle").read_bytes())
        for name in ("tasks", "run", "model", "estimator")
    )
    assert run.to_dict()["stop_reason"] == "converged"
    errors = [row["std_error"] for row in then["run"]["coefficients"]]
    assert_close(run.coefficients["std_error"].to_numpy(), errors)
    # Where a fit stops within its `tol` may change between releases, but its tasks' losses at the
    # same weights may not, and nor may the optimum.
    again = seqgd.train(tasks, solver="newton", intercept=True, start=model, tol=1e-12)
    losses = again.task_history["loss"].to_numpy()
    assert_close(losses[:2], list(then["run"]["task_loss"].values()))
    assert_close(losses[-2:].sum(), then["run"]["loss"])
    assert_close(model.coef, then["run"]["coef"])
    assert_close(estimator.partial_fit(then["X"], then["y"]).coef_, then["coef_after_partial_fit"])
