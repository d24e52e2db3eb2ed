"""Runs that release 1.0 saved. Every later release must open them whole, and finish them."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from command import seqgd, seqgd_json
from plain import assert_close, assert_contains

import seqgd as library

FIXTURES = Path(__file__).parent.parent / "fixtures/format1/runs"
PRINTED = json.loads((FIXTURES / "printed.json").read_text())
"""For each run, its flags, and what `--json` printed when it was saved."""


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "runs"))


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize("name", PRINTED)
def test_it_opens_whole(name):
    run = library.load(name)
    assert_contains(run.to_dict(), PRINTED[name]["json"])
    for frame in ("history", "task_history"):
        for column in pl.read_parquet(f"{name}/{frame}.parquet"):
            assert_contains(getattr(run, frame)[column.name].to_list(), column.to_list())
    seqgd("report", name)
    assert seqgd("predict", f"{name}/model.npz", PRINTED[name]["flags"][0]).stdout.count("\n") > 6


@pytest.mark.usefixtures("runs")
def test_a_whitened_run_resumes_with_its_own_transform():
    """A new run would whiten otherwise, so resumed.json has what release 1.0 itself reached."""
    resumed = seqgd_json("resume", "interrupted", "--cycles", 40)
    expected = json.loads(Path("resumed.json").read_text())
    assert_close(resumed["weights"], expected["weights"])
    assert_contains(resumed["metrics"], expected["metrics"])


@pytest.mark.slow
@pytest.mark.usefixtures("runs")
def test_a_fast_forwarded_run_resumes():
    resumed = seqgd_json("resume", "fast-forwarded", "--cycles", "1e20")
    unbroken = seqgd_json("run", *PRINTED["fast-forwarded"]["flags"], "--cycles", "1e20")
    assert_close(resumed["weights"], unbroken["weights"])
    assert resumed["metrics"] == unbroken["metrics"]
