"""`seqgd run`, `analyze`, `predict` and `demo`, as a user calls them."""

import io
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from command import launch, seqgd, seqgd_json
from worked import CASES, EXPECTED

OPPOSED = CASES / "opposed.csv"
WORKED = ["--steps", 5, "--step-size", 0.05]


@pytest.fixture
def visits(tmp_path):
    rng = np.random.default_rng(0)
    age, dose = rng.normal(50, 10, 60), rng.normal(0, 1, 60)
    table = {
        "id": [f"{row:03}" for row in range(60)],
        "site": np.repeat(["north", "south"], 30),
        "age": age,
        "dose": dose,
        "outcome": np.where(age - 50 > 5 * dose, "ill", "=well"),
    }
    pl.DataFrame(table).write_csv(tmp_path / "visits.csv")
    return [tmp_path / "visits.csv", "--label", "outcome", "--task", "site", "--ignore", "id"]


def test_json_has_the_promised_keys_and_the_reference_values():
    result = seqgd_json("run", OPPOSED, *WORKED, "--cycles", "1e3")
    for key, expected in EXPECTED["opposed"]["runs"][-1].items():
        assert result[key] == pytest.approx(expected, rel=1e-9)
    assert {key: result[key] for key in ("status", "rows", "features", "tasks", "classes")} == {
        "status": "finished",
        "rows": 6,
        "features": ["x1", "x2"],
        "tasks": ["A", "B"],
        "classes": [-1, 1],
    }
    assert (result["steps"], result["step_size"], result["accuracy"]) == (5, 0.05, 1)
    assert (result["coef"], result["intercept"]) == (result["weights"], 0)
    assert sum(result["task_loss"].values()) == result["loss"]
    assert result["task_accuracy"] == {"A": 1, "B": 1}


def test_1e30_cycles_is_exact():
    assert seqgd_json("run", OPPOSED, "--cycles", "1e30", "--fast-forward")["cycles"] == 10**30


@pytest.mark.slow
def test_the_same_bytes_whatever_the_threads(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "big.npz", X=rng.random((6_000, 400)), y=rng.integers(2, size=6_000))
    flags = ["--split-rows=2", "--cycles=2", "--intercept", "--scale=whiten", "--json"]
    outputs = []
    for threads in "12":
        variables = dict.fromkeys(["SEQGD_THREADS", "OPENBLAS_NUM_THREADS"], threads)
        process = launch("run", tmp_path / "big.npz", *flags, env=os.environ | variables)
        outputs.append(process.communicate())
    assert outputs[0] == outputs[1]
    assert '"finished"' in outputs[0][0]
    assert "--analyze asks for it" in outputs[0][1]


@pytest.mark.slow
def test_a_users_file_from_training_to_prediction(tmp_path, visits):
    out, flags = tmp_path / "run", ["--intercept", "--scale", "standard", "--cycles", 2_000]
    summary = seqgd("run", *visits, *flags, "--out", out).stdout
    assert "+1 is 'ill'" in summary
    assert (out / "report.html").exists()
    truth = pl.read_csv(visits[0], schema_overrides={"id": pl.String})
    truth.select("dose", "id", "age").write_csv(tmp_path / "new.csv")
    text = seqgd("predict", out / "model.npz", tmp_path / "new.csv", "--keep", "id").stdout
    assert text == seqgd("predict", out, visits[0], "--keep", "id").stdout
    table = pl.read_csv(io.StringIO(text), schema_overrides={"id": pl.String})
    assert table.columns == ["id", "prediction", "p_=well", "p_ill"]
    assert table["id"].equals(truth["id"])
    assert table["prediction"].to_list() == truth["outcome"].replace("=well", "'=well").to_list()
    result = seqgd_json("resume", out)
    scores = truth.select("age", "dose").to_numpy() @ result["coef"] + result["intercept"]
    np.testing.assert_allclose(table["p_ill"], 1 / (1 + np.exp(-scores)), rtol=1e-9)


@pytest.mark.slow
def test_held_out_rows_are_split_by_the_training_classes(tmp_path):
    y = np.repeat(np.arange(6), 3)
    np.savez(tmp_path / "train.npz", X=np.eye(6)[y], y=y)
    np.savez(tmp_path / "test.npz", X=np.eye(6)[[1, 2, 3, 0]], y=[1, 2, 3, 5])
    flags = ["--split-classes", 2, "--test", tmp_path / "test.npz"]
    result = seqgd_json("run", tmp_path / "train.npz", *flags, "--out", tmp_path / "run")
    assert np.shape(result["weights"]) == (6, 6)
    assert (result["test_accuracy"], list(result["task_test_accuracy"].values())) == (
        0.75,
        [1, 1, 0],
    )
    assert seqgd_json("resume", tmp_path / "run", "--cycles", 101)["test_accuracy"] == 0.75


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "text", "npy", "run"])
def test_starting_from_a_file(tmp_path, form):
    first = seqgd("run", OPPOSED, *WORKED, "--cycles", 4, "--json", "--out", tmp_path / "w.run")
    weights = seqgd_json("resume", tmp_path / "w.run")["weights"]
    (tmp_path / "w.json").write_text(first.stdout)
    np.savetxt(tmp_path / "w.text", weights)
    np.save(tmp_path / "w.npy", weights)
    result = seqgd_json("run", OPPOSED, *WORKED, "--cycles", 6, "--start", tmp_path / f"w.{form}")
    assert result["weights"] == pytest.approx(EXPECTED["opposed"]["runs"][1]["weights"], rel=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere.csv"], "nowhere.csv"),
        (["run", OPPOSED, "--label", "outcome"], "'outcome'"),
        (["run", OPPOSED, "--step-size", "0"], "--step-size"),
        (["run", OPPOSED, "--order", "A,Z"], "'Z'"),
        (["run", OPPOSED, "--start", OPPOSED], "holds no weights"),
        (["run", OPPOSED, "--out", OPPOSED], "is a file"),
        (["run", OPPOSED, "--out", OPPOSED / "below"], "Cannot write"),
        (["run", CASES / "boundary.csv", "--step-size", "theory"], "partly"),
        (["resume", CASES], "not a run folder"),
        (["predict", OPPOSED, OPPOSED], "not seqgd's"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(arguments, message):
    result = seqgd(*arguments, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr


def test_divergence_gives_status_1_and_null_for_what_overflowed(tmp_path):
    flags = ["--loss", "exponential", "--step-size", 1_000, "--steps", 1, "--out", tmp_path]
    result = seqgd_json("run", CASES / "overlap.csv", *flags, status=1)
    assert (result["status"], result["loss"]) == ("diverged", None)
    assert "diverged" in (tmp_path / "report.html").read_text("utf-8")
    assert "diverged" in seqgd("resume", tmp_path, status=2).stderr


def test_a_certified_step_that_cannot_move_says_so():
    assert "--fast-forward" in seqgd("run", OPPOSED, "--step-size", "theory", "--cycles", 1).stderr


def test_names_are_neither_markup_nor_escape_codes(tmp_path):
    text = OPPOSED.read_text().replace("A,", "[bold]:smile:[/red],").replace("B,", "\x1b[2Jb,")
    (tmp_path / "odd.csv").write_text(text)
    for command in ("run", "analyze"):
        output = seqgd(command, tmp_path / "odd.csv").output
        assert "[bold]:smile:[/red]" in output
        assert "\x1b" not in output


def test_analyze():
    result = seqgd_json("analyze", OPPOSED, *WORKED)
    assert result["regime"] == "separable"
    assert result["forecast"].pop("expected_forgetting") is None  # It is for random order.
    for key in ("sigma_max", "margin", "step_size_bounds", "forecast"):
        assert result[key] == pytest.approx(EXPECTED["opposed"][key], rel=1e-8)


@pytest.mark.slow
def test_demo(tmp_path):
    summary = seqgd("demo", "--out", tmp_path).stdout
    assert "1e100 cycles" in summary
    assert "8.347e-96" in summary
    assert (tmp_path / "report.html").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "seqgd", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "sklearn", "scipy", "polars", "matplotlib", "dask"}
