import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pooled import by_class, newton, problem, statsmodels_fit

import seqgd
from seqgd.run import results_of

INFERENCE = ["std_error", "p_value", "ci_low", "ci_high"]


def notes(run):
    return " ".join(results_of(run).coefficients.notes)


def wards():
    X, y = problem(0, rows=400)
    frame = pd.DataFrame({"age": 60 + 2 * X[:, 0], "dose": 1e-4 * X[:, 1]})
    return frame.assign(ward=np.array(["a", "b", "c"])[np.digitize(X[:, 2], [-0.5, 0.5])]), y


@pytest.mark.parametrize("scale", ["none", "standard", "whiten"])
def test_the_table_is_statsmodels_and_survives_saving(scale, tmp_path):
    frame, y = wards()
    run = newton(by_class(frame, y, categorical=["ward"], reference="first"), scale=scale)
    fit = sm.Logit(y, pd.get_dummies(frame, drop_first=True, dtype=float).assign(one=1)).fit(disp=0)
    expected = [fit.params, fit.bse, fit.pvalues, *fit.conf_int().T.to_numpy(), np.exp(fit.params)]
    table = run.coefficients
    assert table["term"].to_list() == ["age", "dose", "ward=b", "ward=c", "(intercept)"]
    for name, values in zip(["coef", *INFERENCE, "odds_ratio"], expected, strict=True):
        finite = np.where(np.isfinite(values), values, np.nan)
        assert table[name].to_numpy() == pytest.approx(finite, rel=1e-6, nan_ok=True), name
    assert notes(run) == "The reference level is 'ward=a'."
    run.save(tmp_path / "run")
    assert seqgd.load(tmp_path / "run").coefficients.equals(table)
    assert (
        json.loads(json.dumps(run.to_dict()["coefficients"], allow_nan=False)) == table.to_dicts()
    )


def test_several_classes_and_weights_that_are_counts():
    X, y = problem(1, classes=3)
    counts = np.arange(len(y)) % 4
    table = newton(by_class(X, np.array(["a", "b", "c"])[y], weights=counts)).coefficients
    coef, errors = statsmodels_fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert table["class"].to_list() == [*"aaaabbbbcccc"]
    assert table["coef"].to_numpy() == pytest.approx(coef.ravel(), abs=1e-7)
    assert table["std_error"].to_numpy() == pytest.approx(errors.ravel(), rel=1e-7)


def test_without_an_intercept_there_is_no_row_for_it():
    X, y = problem(2)
    table = newton(by_class(X, y), intercept=False, scale="standard").coefficients
    assert table["std_error"].to_numpy() == pytest.approx(sm.Logit(y, X).fit(disp=0).bse)


@pytest.mark.parametrize("scale", ["none", "standard", "whiten"])
def test_dependent_columns_are_named_and_the_others_keep_their_standard_errors(scale):
    frame, y = wards()
    valid = newton(by_class(frame, y, categorical=["ward"], reference="first")).coefficients
    run = newton(by_class(frame.assign(unit=0.1), y, categorical=["ward"]), scale=scale)
    errors = run.coefficients["std_error"].to_list()
    assert errors[:2] == pytest.approx(valid["std_error"].to_list()[:2])
    assert errors[2:] == run.coefficients["odds_ratio"].to_list()[2:] == [None] * 5
    assert "columns 'ward=a', 'ward=b', 'ward=c', 'unit', '(intercept)' are dep" in notes(run)
    assert "`reference='first'`" in notes(run)


@pytest.mark.filterwarnings("ignore:Newton's method has not converged")
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"solver": "gd"}, "`solver='newton'` gives them"),
        ({"l2": 1}, "`l2` shrinks"),
        ({"class_weight": "balanced"}, "class or task weights"),
        ({"task_weight": "equal"}, "class or task weights"),
        ({"cycles": 1}, "has not converged"),
    ],
)
def test_what_is_not_valid_is_withheld_with_its_reason(options, reason):
    run = newton(by_class(*problem(3)), **options)
    table = run.coefficients
    assert table.select(INFERENCE).null_count().row(0) == (4, 4, 4, 4)
    assert table["odds_ratio"].to_numpy()[:3] == pytest.approx(np.exp(run.model.coef))
    assert reason in notes(run)


def test_odds_ratios_are_those_of_the_models_probabilities():
    run = newton(by_class(*problem(4)), solver="gd", loss="exponential", step_size=1e-4)
    odds = [yes / no for no, yes in run.model.predict_proba([[0, 0, 0], [1, 0, 0]])]
    assert run.coefficients["odds_ratio"][0] == pytest.approx(odds[1] / odds[0])
