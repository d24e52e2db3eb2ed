"""Runs and relays that release 1.0 or 1.1 began on files that are now read otherwise."""

import json
import shutil
from pathlib import Path

import pytest
from plain import assert_close

import seqgd

FIXTURES = Path(__file__).parent.parent / "fixtures/format1/readings"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
"""This holds what release 1.0 itself went on to give."""

SECOND_FIXTURES = FIXTURES.parent.parent / "format2/readings"
SECOND_EXPECTED = json.loads((SECOND_FIXTURES / "expected.json").read_text())
"""This holds what release 1.1 itself went on to give."""


@pytest.fixture(autouse=True)
def among_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_resumes_twice(name):
    seqgd.resume(f"runs/{name}", cycles=3)
    weights = seqgd.resume(f"runs/{name}", cycles=4).weights
    assert_close(weights, EXPECTED["runs"][name]["weights_after_4_cycles"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["index", "date-tasks"])
def test_a_run_resumes_on_tasks_that_are_read_today(name):
    then = EXPECTED["runs"][name]
    run = seqgd.resume(f"runs/{name}", cycles=4, tasks=seqgd.read(then["flags"]))
    assert_close(run.weights, then["weights_after_4_cycles"])


def test_a_changed_file_is_still_refused(cli):
    with Path("repeated_header.csv").open("a") as file:
        file.write("m,A,yes\n")
    assert "has changed" in cli.refusal("resume", "runs/header", "--cycles", 4)


@pytest.mark.parametrize("name", [name for name in EXPECTED["runs"] if name != "delta"])
def test_a_model_predicts(cli, name):
    then = EXPECTED["runs"][name]
    lines = cli("predict", f"runs/{name}", then["file"]).stdout.splitlines()[1:]
    now = [float(line.rpartition(",")[2]) for line in lines]
    # A total and a repeated header get no prediction now, and a part with no suffix does.
    rows = {"total": [0, 1, 2, 3], "header": [0, 1, 3, 4]}.get(name, range(len(now)))
    if name == "parts":
        now, rows = now[2:], [0, 1]
    assert_close(now, [then["last_probability"][row] for row in rows])


@pytest.mark.parametrize("name", EXPECTED["relays"])
def test_a_relay_is_visited(cli, name):
    then = EXPECTED["relays"][name]
    assert (
        "as seqgd 1.0 read them" in cli("relay", "visit", f"relays/{name}.npz", then["file"]).stderr
    )
    assert_close(seqgd.load_model(f"relays/{name}.npz").coef, then["coef_after_a_visit"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_run_resumes_on_a_cluster(cluster):
    run = seqgd.resume("runs/parts", cycles=4, scheduler=cluster.address)
    assert_close(run.weights, EXPECTED["runs"]["parts"]["weights_after_4_cycles"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SECOND_EXPECTED["runs"])
def test_a_run_of_the_second_release_resumes_twice(name):
    shutil.copytree(SECOND_FIXTURES, "second")
    seqgd.resume(f"second/runs/{name}", cycles=3)
    weights = seqgd.resume(f"second/runs/{name}", cycles=4).weights
    assert_close(weights, SECOND_EXPECTED["runs"][name]["weights_after_4_cycles"])


@pytest.mark.parametrize("name", SECOND_EXPECTED["relays"])
def test_a_relay_of_the_second_release_is_visited(cli, name):
    shutil.copytree(SECOND_FIXTURES, "second")
    then, model = SECOND_EXPECTED["relays"][name], f"second/relays/{name}.npz"
    assert "as seqgd 1.1 read them" in cli("relay", "visit", model, f"second/{then['file']}").stderr
    assert_close(seqgd.load_model(model).coef, then["coef_after_a_visit"])


def test_a_model_that_took_a_columns_code_for_a_word_still_predicts_with_that_code(cli):
    folder = SECOND_FIXTURES / "runs/na"
    lines = cli("predict", folder, SECOND_FIXTURES / "coded.csv").stdout.splitlines()
    expected = seqgd.load_model(folder).predict_proba([[2, 9]])[0, 1]
    assert_close(float(lines[2].rpartition(",")[2]), expected)
