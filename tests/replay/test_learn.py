"""`seqgd learn` and `seqgd unlearn`."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from filelock import FileLock

import seqgd

CENTRES = {"ant": (0, 0), "bee": (4, 0), "cat": (0, 4), "dog": (4, 4), "eel": (8, 0)}


def animals(*labels, seed=0, count=60):
    y = np.array(labels).repeat(count)
    X = np.random.default_rng(seed).standard_normal((len(y), 2))
    X += [CENTRES[label.lower()] for label in y]
    return pl.DataFrame({"u": X[:, 0], "v": X[:, 1], "label": y})


@pytest.fixture(autouse=True)
def files(cli):
    animals("ant", "bee").write_csv("first.csv")
    animals("cat", "dog", seed=1).write_parquet("second.parquet")
    animals("ant", "bee", "cat", "dog", seed=2).write_csv("test.csv")


def test_each_call_says_what_was_new_and_the_model_is_the_estimators(cli):
    cli("learn", "model", "first.csv")
    found = cli.json("learn", "model", "second.parquet")
    assert found["tasks"] == {"first": 120, "second": 120}
    assert found["classes"] == ["ant", "bee", "cat", "dog"]
    assert found["new_classes"] == ["cat", "dog"]
    estimator = seqgd.SequentialGDClassifier(solver="gaussian-replay", l2=1)
    for name, frame in (
        ("first", animals("ant", "bee")),
        ("second", animals("cat", "dog", seed=1)),
    ):
        X, y = frame.drop("label").to_numpy(), frame["label"].to_numpy()
        estimator.partial_fit(X, y, task=name)
    assert np.array_equal(seqgd.load_model("model").coef, estimator.coef_)
    after = pytest.approx(estimator.score(X, y))
    lesson = {"task": "second", "rows": 120, "kind": "new", "accuracy_before": 0}
    assert found["learnt"] == [lesson | {"accuracy_after": after}]
    result = cli("learn", "model", "first.csv")
    assert ("returned" in result.stdout, result.stderr) == (True, "")


def test_predict_evaluate_and_export_take_the_file_even_with_one_class(cli):
    animals("cat").write_csv("cats.csv")
    assert cli.json("learn", "model", "cats.csv")["classes"] == ["cat"]
    predicted = pl.read_csv(io.StringIO(cli("predict", "model", "test.csv").stdout))
    assert predicted.select("prediction", "p_cat").unique().rows() == [("cat", 1.0)]
    cli("learn", "model", "first.csv", "second.parquet")
    assert cli.json("evaluate", "model", "test.csv")["accuracy"] > 0.9
    cli("export", "model", "--out", "coefficients.csv")
    assert len(pl.read_csv("coefficients.csv")) == 4 * 3


def test_replacing_a_task_is_said_aloud_and_drops_the_classes_that_it_empties(cli):
    cli("learn", "model", "first.csv", "second.parquet")
    Path("other").mkdir()
    animals("ANT", "eel", count=50).write_csv("other/First.csv")
    result = cli("learn", "model", "other/First.csv")
    assert (
        "already had a task 'first', and the new rows have replaced its 120 rows" in result.stderr
    )
    assert "Removed classes: 'bee'." in result.stdout
    assert seqgd.load_model("model").classes == ("ant", "cat", "dog", "eel")


def test_after_unlearn_the_file_does_not_depend_on_the_task(cli):
    secrets = animals("eel", "ant", seed=3), animals("cat", seed=4, count=99)
    for number, secret in enumerate(secrets):
        secret.write_csv("secret.csv")
        cli("learn", number, "first.csv")
        cli("learn", number, "secret.csv", "second.parquet")
        cli("learn", number, "first.csv", *["secret.csv"] * number)
        found = cli.json("unlearn", number, "SECRET")
        assert (found["tasks"], found["removed_tasks"]) == (
            {"first": 120, "second": 120},
            ["secret"],
        )
    assert Path("0").read_bytes() == Path("1").read_bytes()
    assert cli.json("evaluate", "0", "test.csv")["accuracy"] > 0.9


def test_the_first_calls_options_stay_and_the_penalty_may_change(cli):
    for name, labels in (("a", ("ant", "bee")), ("b", ("cat",))):
        frame = animals(*labels).rename({"label": "kind"}).with_row_index("id")
        frame = frame.with_columns(cage=pl.format("c{}", pl.col("id") % 2))
        frame[0, "u"] = None
        frame.select(frame.columns[:: 1 if name == "a" else -1]).write_csv(f"{name}.csv")
    options = ["--label", "kind", "--ignore", "id", "--categorical", "cage", "--missing", "mean"]
    cli("learn", "model", "a.csv", *options, "--l2", 5)
    found = cli.json("learn", "model", "b.csv", "a.csv")
    assert (found["l2"], [each["kind"] for each in found["learnt"]]) == (5, ["new", "returned"])
    before = seqgd.load_model("model")
    assert before.features == ("u", "v", "cage=c0", "cage=c1")
    cli("learn", "model", "b.csv", *options, "--l2", 50)
    assert np.abs(seqgd.load_model("model").coef).max() < 0.7 * np.abs(before.coef).max()
    assert "settled --label" in cli.refusal("learn", "model", "b.csv", "--label", "cage")


def test_split_tasks_are_named_after_their_file(cli):
    cli("learn", "model", "first.csv", "--split-classes", 1)
    tasks = cli.json("learn", "model", "second.parquet")["tasks"]
    assert list(tasks) == ["first-0", "first-1", "second-0", "second-1"]


@pytest.mark.slow
def test_a_refused_call_leaves_every_file_as_it_was(cli):
    cli("learn", "model", "first.csv")
    cli("run", "first.csv", "--cycles", 1, "--no-analyze", "--out", "run")
    animals("eel").drop("v").write_csv("narrow.csv")
    animals("eel").with_columns(pl.col("u") * 1e30).write_csv("huge.csv")
    animals("eel").with_columns(label="u").write_csv("continuous.csv")
    Path("cut").write_bytes(Path("model").read_bytes()[:-99])
    before = {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}
    refusals = {
        "column 'v'": ("learn", "model", "narrow.csv"),
        "sizes up to": ("learn", "model", "second.parquet", "huge.csv"),
        "continuous label": ("learn", "model", "continuous.csv"),
        "such as --l2 1": ("learn", "new", "first.csv", "--l2", 0),
        "first.csv is not a model file": ("learn", "first.csv", "test.csv"),
        "or is damaged": ("learn", "cut", "test.csv"),
        "cannot go on learning": ("learn", "run/model.npz", "test.csv"),
        "no task 'x'. The tasks are 'first'": ("unlearn", "model", "x"),
        "would hold nothing": ("unlearn", "model", "first"),
        "does not exist": ("unlearn", "new", "first"),
    }
    for message, arguments in refusals.items():
        assert message in cli.refusal(*arguments)
    with FileLock(".model.lock"):
        assert "Another seqgd is writing" in cli.refusal("learn", "model", "second.parquet")
    assert {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()} == before
