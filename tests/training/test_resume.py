"""Interrupted and extended runs end as unbroken ones do."""

import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from command import launch, seqgd, seqgd_json, wait_for
from plain import random_pairs
from worked import CASES, case

import seqgd as library
from seqgd.engine.recorder import Recorder
from seqgd.engine.solvers.descent import GradientDescent

OPTIONS = [
    {},
    {"order": "random", "seed": 4, "record": "stage"},
    {"order": "shuffled", "record": "step", "steps": 2},
    {"order": ["1", "0", "0"], "record": "cycle"},
    {"correct_drift": True, "order": "random", "l2": 0.1, "scale": "standard"},
    {"record": "last"},
]


def assert_same(path, unbroken):
    resumed = library.load(path)
    assert resumed.history.equals(unbroken.history)
    assert resumed.task_history.equals(unbroken.task_history)
    assert resumed.to_dict() == unbroken.to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS)
def test_extending(tmp_path, options, classes):
    pairs = random_pairs(0, [(9, 3)] * 3, classes)
    held_out = random_pairs(1, [(5, 3)] * 3, classes)
    options = {**options, "test": held_out if classes == 2 else held_out[0]}
    library.train(pairs, cycles=23, out=tmp_path, **options)
    for cycles in (24, 40):
        library.resume(tmp_path, cycles=cycles, tasks=pairs, test=options["test"])
        assert_same(tmp_path, library.train(pairs, cycles=cycles, **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    "where", [(GradientDescent, "advance"), (Recorder, "add"), (Recorder, "observe")]
)
@pytest.mark.parametrize("options", [*OPTIONS[:5], {"fast_forward": True, "cycles": 1e9}])
def test_ctrl_c_just_after_any_part_of_the_loop(tmp_path, monkeypatch, options, where):
    pairs, options = list(case("opposed").values()), {"cycles": 30, **options}
    real, calls = getattr(*where), []

    def interrupted(*arguments):
        result = real(*arguments)
        calls.append(None)
        if len(calls) % 17 == 0 and len(calls) < 130:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch:
        patch.setattr(*where, interrupted)
        with pytest.raises(library.Interrupted) as caught:
            library.train(pairs, out=tmp_path, **options)
    assert library.load(tmp_path).status == caught.value.run.status == "interrupted"
    assert np.array_equal(library.load(tmp_path).history["weights"][-1], caught.value.run.weights)
    library.resume(tmp_path, tasks=pairs)
    assert_same(tmp_path, library.train(pairs, **options))


@pytest.fixture
def three_classes(tmp_path):
    pairs = random_pairs(0, [(9, 3)] * 3, classes=3)
    X, y = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
    np.savez(tmp_path / "tasks.npz", X=X, y=y, task=np.repeat([0, 1, 2], 9))
    return tmp_path / "tasks.npz"


KILLS = [
    (signal.SIGKILL, []),
    (signal.SIGKILL, ["--order", "random", "--correct-drift", "softmax"]),
    (signal.SIGINT, ["--order", "shuffled"]),
    (signal.SIGINT, ["softmax"]),
    (signal.SIGTERM, ["--order", "B,A,C,A", "--correct-drift"]),
]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("seed", "kill"), list(enumerate(KILLS)))
def test_killing_a_real_process(tmp_path, three_classes, seed, kill):
    """The process checkpoints at every chance, so a kill often lands in the middle of one."""
    kind, flags = kill
    data = three_classes if "softmax" in flags else CASES / "overlap.csv"
    arguments = ["run", data, "--no-analyze", *(flag for flag in flags if flag != "softmax")]
    program = (
        "import seqgd.training.trainer as t, seqgd.engine.loop as l, seqgd.cli as c;"
        "t._CHECKPOINT_SECONDS, t._CHECKPOINT_SHARE, l._SLICE_SECONDS = 0, 100, 0.005; c.main()"
    )
    out = tmp_path / "run"
    command = [sys.executable, "-c", program, *map(str, arguments), "--cycles=1e9", f"--out={out}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: (out / "run.json").exists() and library.load(out).cycles, process)
            assert "Another seqgd" in seqgd("resume", out, status=2).stderr
            time.sleep(np.random.default_rng(seed).uniform(0, 0.7))
            process.send_signal(kind)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == (-kind if kind == signal.SIGKILL else 130)
    assert b"Traceback" not in errors
    cycles = library.load(out).cycles + 37
    resumed = seqgd("resume", out, "--cycles", cycles, "--json").stdout
    whole = tmp_path / "whole"
    assert resumed == seqgd(*arguments, "--cycles", cycles, "--json", "--out", whole).stdout
    for name in ("model.npz", "history.parquet", "task_history.parquet"):
        assert (out / name).read_bytes() == (whole / name).read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
def test_a_real_write_failure(tmp_path):
    import resource

    arguments = ["run", CASES / "overlap.csv", "--record", "cycle", "--cycles", 3_000]
    whole = seqgd_json(*arguments)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    process = launch(*arguments, "--out", tmp_path, preexec_fn=limit)
    _, errors = process.communicate(timeout=120)
    assert (process.returncode, "Cannot write" in errors, "Traceback" in errors) == (1, True, False)
    assert seqgd_json("resume", tmp_path) == whole


@pytest.fixture
def project(tmp_path):
    """A folder with a data file and a run on it."""
    (tmp_path / "project").mkdir()
    data = shutil.copy(CASES / "overlap.csv", tmp_path / "project/data.csv")
    library.train(library.read(data), out=tmp_path / "project/run", cycles=5)
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B,1.5,0.5", "B,1.5,0.6", "task 'B' has changed"),
        ("C,1,-1,1", "C,1,-1,-1", "task 'C' has changed"),
        ("C,", "D,", "task 'C' is missing; task 'D' is new"),
    ],
)
def test_changed_data_is_refused_by_task(project, old, new, message):
    (project / "data.csv").write_text((project / "data.csv").read_text().replace(old, new))
    assert message in seqgd("resume", project / "run", "--cycles", 9, status=2).stderr


@pytest.mark.slow
def test_moved_data_is_found_or_can_be_named(project, tmp_path):
    moved = project.rename(tmp_path / "moved")
    assert library.resume(moved / "run", cycles=6).cycles == 6
    data = (moved / "data.csv").rename(tmp_path / "elsewhere.csv")
    assert "no longer at" in seqgd("resume", moved / "run", "--cycles", 9, status=2).stderr
    assert seqgd_json("resume", moved / "run", data, "--cycles", 9)["cycles"] == 9


def test_the_digits_example_resumes_without_files(tmp_path):
    library.train(library.datasets.digits(), cycles=2, analyze=False, out=tmp_path)
    assert library.resume(tmp_path, cycles=3).cycles == 3


def test_a_run_cannot_shrink_and_a_finished_one_stays(project):
    with pytest.raises(library.InputError, match="has done 5"):
        library.resume(project / "run", cycles=3)
    assert library.resume(project / "run").cycles == 5


def test_only_a_step_set_from_the_horizon_stops_an_extension(tmp_path):
    for name in ("overlap", "opposed"):
        library.train(case(name), step_size="theory", cycles=1_000, out=tmp_path / name)
    with pytest.raises(library.InputError, match="horizon of 1,000 cycles"):
        library.resume(tmp_path / "overlap", cycles=2_000, tasks=case("overlap"))
    assert library.resume(tmp_path / "opposed", cycles=2_000, tasks=case("opposed")).cycles == 2_000
