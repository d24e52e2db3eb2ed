import json
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from scipy import optimize, special
from theory.reference import Trainer, problem_of, signed, split, training_spec, worked
from worked import EXPECTED, SEPARABLE

from examples import fashion_mnist
from seqgd.data.examples import digits
from seqgd.errors import InputError
from seqgd.theory import alignment
from seqgd.theory.analysis import analyze
from seqgd.theory.baseline import sequential_max_margin
from seqgd.theory.results import Analysis
from seqgd.theory.table import table_rows
from seqgd.theory.trajectory import trajectory_columns
from seqgd.utils.documents import parse

WORKED = training_spec(5, 0.05, 1000)


@pytest.mark.parametrize("name", EXPECTED)
def test_worked_cases_match_their_reference_values(name):
    found = analyze(worked(name), WORKED).to_dict()
    for key, expected in EXPECTED[name].items():
        if key == "regime":
            assert found[key] == expected
        elif isinstance(expected, dict):
            assert {part: found[key][part] for part in expected} == pytest.approx(expected, 1e-8)
        elif key not in ("runs", "far_runs", "sequential_max_margin_limit"):
            np.testing.assert_allclose(found[key], expected, rtol=1e-8, atol=1e-11, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_analysis_survives_json(name):
    analysis = analyze(worked(name), WORKED)
    text = json.dumps(analysis.to_dict(), allow_nan=False)
    loaded = parse(json.loads(text), Analysis)
    assert json.dumps(loaded.to_dict()) == text
    assert json.dumps(analyze(worked(name), WORKED).to_dict()) == text
    assert str(loaded) == str(analysis)
    assert loaded.support_vectors == analysis.support_vectors
    assert loaded.alignment.positive_pairs.shape == (len(analysis.tasks),) * 2
    with pytest.raises(FrozenInstanceError):
        loaded.regime = "other"


def test_digits():
    tasks = digits()
    problem = problem_of(*(tasks[name] for name in tasks), intercept=True)
    auto = 4 / max(np.linalg.norm(Z, 2) for Z in signed(problem)) ** 2
    analysis = analyze(problem, training_spec(10, auto))
    assert problem.is_cheap()
    assert analysis.margin == pytest.approx(0.03718891263, rel=1e-9)
    assert sum(map(len, analysis.support_vectors.values())) == 44
    assert analysis.forecast.loss == pytest.approx(83_474, abs=0.5)
    assert analysis.forecast.forgetting == pytest.approx(2.0741e6, abs=50)
    assert analysis.step_size_bounds.cyclic == pytest.approx(8.7e-13, abs=5e-15)
    assert not analysis.step_size_covered


@pytest.mark.slow
@pytest.mark.skipif(not fashion_mnist.FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_margin():
    pixels, classes = fashion_mnist.load("train")
    labels = np.where(np.isin(classes, (5, 7, 9)), 1, -1)
    problem = problem_of((pixels / 255, labels), intercept=True)
    assert not problem.is_cheap()
    assert analyze(problem, WORKED, asked=False).margin == pytest.approx(0.044718145, abs=5e-10)


def test_the_summary_answers_both_questions():
    assert "the tasks forget" in analyze(worked("opposed"), WORKED).summary
    assert "help each other" in analyze(worked("crossing"), WORKED).summary
    assert "no guarantee" in analyze(worked("crossing"), WORKED).summary
    assert "the paper proves" in analyze(worked("crossing"), training_spec(5, 1e-3)).summary
    assert "does not reach" in analyze(worked("overlap"), WORKED).summary
    assert "1 of 4 rows" in analyze(worked("boundary"), WORKED).summary


def test_task_names_are_shown_as_text():
    problem = worked("opposed")
    named = type(problem)(("<script>", "\x1b[31m"), problem.matrices, problem.labels, False)
    analysis = analyze(named, WORKED)
    assert "&lt;script&gt;" in analysis._repr_html_()
    assert "<script>" not in analysis._repr_html_()
    assert "\x1b" not in str(analysis)


def test_pairs_and_own_directions():
    analysis = analyze(worked("opposed"), WORKED)
    np.testing.assert_allclose(analysis.late_interaction, [[1.25, -0.75], [-0.75, 1.25]])
    np.testing.assert_allclose(analysis.own_angles, [np.arctan2(1.8, 1.1)] * 2)
    assert analysis.support_vectors == {"A": (0,), "B": (0,)}
    assert ("Hurt each other late", "A with B") in table_rows(analysis)


def test_listed_orders():
    forecast = analyze(worked("opposed"), training_spec(5, 0.05, order=(0, 0, 1))).forecast
    assert (forecast.loss, forecast.forgetting) == pytest.approx((3, 7 / 12))
    omitted = analyze(worked("opposed"), training_spec(5, 0.05, order=(0, 0)))
    assert omitted.forecast is None
    assert "leaves out a task" in omitted.notes[0]
    assert (
        analyze(worked("opposed"), training_spec(5, 0.05, order="random")).forecast.forgetting
        is None
    )


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("order", ["cyclic", (0, 1, 1, 0, 1)])
def test_forecasts_with_many_multipliers_match_a_far_run(order, loss):
    problem = problem_of([[1, 1], [1, -2], [1, 3]], [[1, 0.5], [1, -1], [1, -1], [2, 1]])
    spec = training_spec(2, 0.05, 10**20, order, loss)
    forecast, run = analyze(problem, spec).forecast, Trainer(problem, spec).integrate()
    assert 1e20 * run.loss[-1] == pytest.approx(forecast.loss, rel=1e-5)
    assert 1e40 * run.forgetting[-1] == pytest.approx(forecast.forgetting, rel=1e-4)


@pytest.mark.parametrize(
    ("rows", "multipliers"),
    [
        ([[1, 0], [1, 1]], [1, 0]),
        ([[1, 0], [1, 0], [1, 1], [1, 2]], [0.5, 0.5, 0, 0]),
        ([[1, 1, 0], [1, -1, 0], [1, 0, 0], [1, 0, 1]], [1 / 3, 1 / 3, 1 / 3, 0]),
    ],
)
def test_degenerate_support_vectors(rows, multipliers):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(len(rows[0]),) * 2))[0]
    for Z in (np.array(rows, float), rows @ rotation):
        analysis = analyze(problem_of(Z), WORKED)
        assert analysis.degenerate
        np.testing.assert_allclose(analysis.multipliers, multipliers, atol=1e-12)


def test_orthogonal_tasks_have_a_forecast_of_exactly_zero():
    assert analyze(problem_of([[0.6, 0.8]], [[-2.4, 1.8]]), WORKED).forecast.forgetting == 0


def test_a_departure_keeps_the_geometry_and_drops_the_promises():
    analysis = analyze(worked("opposed"), training_spec(None, None, departure="a K for each task"))
    assert analysis.margin == pytest.approx(1)
    assert analysis.forecast is analysis.step_size_bounds is None
    assert "a K for each task" in analysis.summary


def test_non_separable_constants_follow_their_definitions():
    problem = worked("overlap")
    analysis, tasks = analyze(problem, WORKED), signed(problem)
    betas = [np.linalg.norm(Z, 2) ** 2 / 4 for Z in tasks]
    squares = [np.sum((special.expit(-Z @ analysis.minimizer) @ Z) ** 2) for Z in tasks]
    assert analysis.smoothness == pytest.approx(sum(betas))
    assert analysis.heterogeneity == pytest.approx(np.divide(squares, betas).sum())


def test_the_exponential_loss_has_its_own_minimizer():
    analysis = analyze(worked("overlap"), training_spec(5, 0.05, 100, loss="exponential"))
    Z = np.vstack(signed(worked("overlap")))
    root = optimize.root(lambda w: np.exp(-Z @ w) @ Z, np.zeros(2), tol=1e-12).x
    np.testing.assert_allclose(analysis.minimizer, root, rtol=1e-9)
    assert analysis.horizon_step_sizes is None


def test_distance_ignores_the_part_of_the_start_that_training_cannot_change():
    problem = problem_of([[1, 1, 0], [2, 2, 0], [-1, -1, 0]])
    spec = training_spec(5, 0.3, 50, start=np.array([3.0, -1.0, 7.0]))
    analysis, run = analyze(problem, spec), Trainer(problem, spec).step()
    assert analysis.minimizer[0] == pytest.approx(analysis.minimizer[1])
    columns = trajectory_columns(analysis, spec, run.cycle, run.weights)
    assert columns["distance_squared"][-1] < 1e-25


def test_angle_and_rho():
    weights = np.array([[0, 0], [np.log(50), 3], [1, 1e-13], [-1, 0]])
    analysis = analyze(problem_of([[1, 0]]), WORKED)
    columns = trajectory_columns(analysis, WORKED, np.array([0, 10, 0.2, 0.2]), weights)
    np.testing.assert_allclose(columns["angle"], [np.nan, np.arctan2(3, np.log(50)), 1e-13, np.pi])
    np.testing.assert_allclose(columns["rho_norm"], [np.nan, 3, 1, 1])


def _many_rows(tasks):
    random = np.random.default_rng(0)
    X = (random.normal(size=(1500, 4)) + 0.5) * random.lognormal(size=(1500, 1))
    problem = split(X, np.sign(X[:, 0]), tasks, intercept=True)
    Z = np.vstack(signed(problem))
    member = np.repeat(np.eye(tasks), [len(y) for y in problem.labels], axis=0)
    tables = [member.T @ np.maximum(sign * Z @ Z.T, 0) @ member / tasks for sign in (1, -1)]
    return problem, *(table * (1 - np.eye(tasks)) for table in tables)


@pytest.mark.parametrize("tasks", [2, 50, 600])
def test_alignment_in_blocks_matches_the_whole_matrix(tasks):
    problem, positive, negative = _many_rows(tasks)
    found = problem.alignment
    assert not found.estimated
    assert (found.positive, found.negative) == pytest.approx((positive.sum(), negative.sum()))
    if tasks > 500:
        assert found.positive_pairs is None
    else:
        np.testing.assert_allclose(found.positive_pairs, positive)
        np.testing.assert_allclose(found.negative_pairs, negative)


def test_estimated_alignment_is_seeded_labelled_and_within_its_error(monkeypatch):
    monkeypatch.setattr(alignment, "MAX_EXACT_WORK", 0)
    problem, positive, negative = _many_rows(3)
    found = problem.alignment
    assert abs(found.positive - positive.sum()) < 3 * found.positive_error < 0.05 * found.positive
    assert abs(found.negative - negative.sum()) < 3 * found.negative_error < 0.05 * found.negative
    assert _many_rows(3)[0].alignment.positive == found.positive
    assert "estimated" in dict(table_rows(analyze(problem, WORKED)))["Alignment A⁺"]


@pytest.mark.parametrize("name", SEPARABLE)
def test_sequential_max_margin(name):
    path = sequential_max_margin(worked(name), np.tile([0, 1], 60), None)
    assert path.shape[0] == 120
    np.testing.assert_allclose(path[0], EXPECTED[name]["own_max_margin_weights"][0], atol=1e-11)
    np.testing.assert_allclose(path[-1], EXPECTED[name]["sequential_max_margin_limit"], atol=1e-10)


def test_sequential_max_margin_starts_where_it_is_told():
    path = sequential_max_margin(problem_of([[1, 0]], [[0, 2]]), [1, 0], np.array([-3.0, 4.0]))
    np.testing.assert_allclose(path, [[-3, 4], [1, 4]])


def test_sequential_max_margin_names_a_task_that_it_cannot_fit():
    with pytest.raises(InputError, match="task 'B' is not"):
        sequential_max_margin(worked("boundary"), [0, 1], None)
