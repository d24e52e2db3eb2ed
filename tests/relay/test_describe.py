"""`relay describe`: its Table 1, the counts that it hides, and its account of a file's contents."""

import csv
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from patients import changed, finish, patients, said, start, survey
from relay_sites import edit_header, write_svmlight
from scipy.optimize import linprog

from seqgd import InputError, relay
from seqgd.relay.characteristics import cells_to_hide

pytestmark = pytest.mark.usefixtures("cli")

SURVEYS = ["north.survey", "south.survey"]


def two_sites(**options):
    north = changed(changed(patients(0), range(10), pressure=None), range(5, 17), ward=None)
    south = changed(patients(1, 90), range(12), smoker=None).select(north.columns[::-1])
    survey("north", north, **options)
    survey("south", south.with_columns(pl.col("ward").str.to_uppercase()), **options)
    return {"north": north, "south": south.select(north.columns)}


def assert_describes(entry, values):
    assert entry["gaps"] == values.null_count()
    if values.dtype != pl.String:
        assert (entry["mean"], entry["deviation"]) == pytest.approx((values.mean(), values.std()))
    counts = {str(level): count for level, count in values.drop_nulls().value_counts().rows()}
    assert entry["levels"] == (counts if len(counts) <= 3 else None)


def test_table_one_has_the_values_of_the_rows_by_site_and_by_outcome(cli):
    frames = two_sites()
    whole, described = pl.concat(frames.values()), cli.json("relay", "describe", *SURVEYS)
    assert described == relay.describe(SURVEYS)
    assert list(described) == ["sites", "columns", "contents", "warnings"]
    assert described["warnings"] == []
    assert [it["name"] for it in described["columns"]] == whole.columns[:-1]
    for column in described["columns"]:
        name = column["name"]
        assert_describes(column["all"], whole[name])
        for site, frame in frames.items():
            assert_describes(column["by_site"][site], frame[name])
        for label in (0, 1):
            assert_describes(column["by_label"][str(label)], whole.filter(died=label)[name])
    deaths = [site["labels"]["1"] for site in described["sites"]]
    assert deaths == [frame["died"].sum() for frame in frames.values()]


def test_the_page_and_the_table_are_written_and_are_safe_from_the_data(cli):
    frame = patients(0).rename({"age": "=1+1", "height": "<script>größe"})
    survey("north", frame, min_count=3)
    text = cli("relay", "describe", "north.survey", "--out", "out").stdout
    with Path("out/table1.csv").open(encoding="utf-8-sig", newline="") as file:
        header, sizes, age, *_ = csv.reader(file)
    assert header == ["Characteristic", "All", "north", "died is 0", "died is 1"]
    assert sizes[:2] == ["Rows", "120"]
    assert age[:2] == [
        "'=1+1, mean (SD)",
        f"{frame['=1+1'].mean():.1f} ({frame['=1+1'].std():.1f})",
    ]
    page = Path("out/description.html").read_text(encoding="utf-8")
    assert age[1] in page
    assert age[1] in text
    assert "&lt;script&gt;größe" in page
    assert "--categorical ward" in page
    assert "--overwrite" in cli.refusal("relay", "describe", "north.survey", "--out", "out")
    cli("relay", "describe", "north.survey", "--out", "out", "--overwrite")


def test_a_small_count_is_hidden_with_every_number_that_would_tell_it(cli):
    frame = changed(patients(0), pl.col("ward") == "c", died=0)
    frame = changed(changed(frame, pl.col("died") == 1, smoker=1), [0], died=1, smoker=0, ward="c")
    frame = changed(changed(frame, [1, 2, 3, 4], pressure=None, died=0), [1], died=1, smoker=1)
    survey("north", changed(frame, [9], height=None), min_count=3)
    described = relay.describe("north.survey")
    by_label = {column["name"]: column["by_label"] for column in described.columns}
    for label in ("0", "1"):
        assert by_label["ward"][label]["levels"]["c"] is None
        assert sum(count is None for count in by_label["ward"][label]["levels"].values()) == 2
        assert by_label["smoker"][label]["levels"] == {"0": None, "1": None}
        assert by_label["pressure"][label]["gaps"] is None
        assert by_label["smoker"][label]["mean"] is by_label["pressure"][label]["mean"] is None
        assert by_label["age"][label]["mean"] > 30
    assert described.sites[0]["dropped"] is None
    assert "A * hides a count below 3" in " ".join(str(described).split())


@pytest.mark.parametrize("seed", range(20))
def test_no_hidden_cell_follows_from_the_totals(seed):
    random = np.random.default_rng(seed)
    counts = random.choice([0, 0, 1, 2, 6, 9, 30], random.integers(2, 5, 2))
    counts[np.arange(len(counts)), random.integers(0, counts.shape[1], len(counts))] += 5
    counts[random.integers(0, len(counts), counts.shape[1]), np.arange(counts.shape[1])] += 5
    hidden = np.zeros(counts.shape, bool)
    hidden[np.ix_(*cells_to_hide(counts, 5))] = True
    small = (counts > 0) & (counts < 5)
    assert hidden[small].all()
    assert hidden.any() == small.any()
    rows, columns = np.nonzero(hidden)
    lines = [rows == at for at in set(rows)] + [columns == at for at in set(columns)]
    for cell in np.eye(len(rows))[small[hidden]]:
        totals = np.dot(lines, counts[hidden])
        least, most = (sign * linprog(sign * cell, A_eq=lines, b_eq=totals).fun for sign in (1, -1))
        assert most - least > 0.5


def stored_names(path):
    """Return the names of a file's arrays, and every key at any depth of its header."""
    keys = set()
    with np.load(path) as file:
        json.loads(file["header"].tobytes(), object_hook=lambda document: keys.update(document))
        return set(file.files) - {"header"}, keys


def assert_accounted_for(path):
    described, (arrays, keys) = relay.describe(path), stored_names(path)
    assert described.warnings == []
    assert {name for it in described.contents for name in it["arrays"]} == arrays
    assert {
        part for it in described.contents for key in it["keys"] for part in key.split(".")
    } == keys
    with np.load(path) as file:
        assert sum(it["numbers"] for it in described.contents) == sum(file[a].size for a in arrays)
    text = " ".join(str(described).split())
    assert all(it["about"][:20] in text for it in described.contents)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "gd", "correct_drift": True, "scale": "whiten", "class_weight": "balanced"},
        {"solver": "newton", "task_weight": "equal", "errors": "robust", "l2": 1, "tol": 1e-3},
        {"formula": ["died ~ age", "died ~ rcs(age, [40, 60, 80]) + smoker * ward + site"]},
    ],
)
def test_every_key_and_array_of_a_relay_file_is_accounted_for(settings):
    two_sites(positive=1)
    start(["north", "south"], **settings)
    for site in ("north", "south", "north"):
        said(relay.visit, "relay.npz", f"{site}.csv")
        assert_accounted_for("relay.npz")


def test_the_arrays_for_one_label_and_for_nearly_dependent_columns_are_accounted_for():
    frame = changed(patients(0), pl.col("ward") == "c", died=0)
    start_time = 1.7e9 + 1e6 * pl.col("height")
    survey("north", frame.with_columns(height=start_time, pressure=start_time + pl.col("pressure")))
    start(["north"])
    finish()
    assert {"groups", "basis"} <= stored_names("relay.npz")[0]
    assert_accounted_for("relay.npz")


def test_every_key_and_array_of_a_survey_is_accounted_for():
    frame = changed(patients(0), range(9), pressure=None).with_columns(w=pl.col("age") / 9)
    survey("weighted", frame, weight="w", na=["height=999"], keep_case=True)
    twins = changed(patients(0).with_columns(twin="smoker"), [0], smoker=1, twin=0)
    survey("guarded", twins, min_count=3, missing="error", positive=1)
    twins.cast({"ward": pl.Enum(["c", "b", "a"])}).write_parquet("ordered.parquet")
    said(relay.survey, "ordered.parquet", "ordered.survey", label="died", categorical="ward")
    said(relay.survey, write_svmlight([20, 20, 20], [0, 0, 0])[0], "sparse.survey")
    for name in ("weighted", "guarded", "ordered", "sparse"):
        assert_accounted_for(f"{name}.survey")


def test_the_files_of_earlier_releases_are_accounted_for():
    fixtures = Path(__file__).parents[1] / "fixtures"
    files = [*fixtures.rglob("*.survey"), *fixtures.rglob("*relay*.npz")]
    assert len(files) >= 4
    for path in files:
        assert_accounted_for(path)


def test_anything_unknown_in_a_file_is_a_warning():
    survey("north", patients(0))
    edit_header("north.survey", lambda header: header["columns"].update(notes="Mr A"))
    arrays = dict(np.load("north.survey"))
    with Path("north.survey").open("wb") as file:
        np.savez(file, rows=np.ones((120, 5)), **arrays)
    (warning,) = relay.describe("north.survey").warnings
    assert "'columns.notes', 'rows'" in warning


def test_a_relay_file_shows_its_sites_and_their_limits():
    frames = two_sites(min_count=4)
    start(list(frames), formula="died ~ age + ward")
    finish()
    described = relay.describe("relay.npz", out="out")
    assert [(it["name"], it["rows"], it["min_count"]) for it in described.sites] == [
        ("north", 120, 4),
        ("south", 90, 4),
    ]
    assert {it["name"]: it["levels"] for it in described.columns} == {
        "age": None,
        "ward": list("abc"),
    }
    assert "died ~ age + ward" in Path("out/description.html").read_text(encoding="utf-8")


def test_other_files_are_refused_by_name():
    two_sites()
    start(["north"])
    Path("cut.survey").write_bytes(Path("north.survey").read_bytes()[:900])
    for files, cause in [
        ([], "at least one"),
        (["north.csv"], "north.csv"),
        (["absent"], "absent"),
        (["cut.survey"], "cut.survey"),
        (["north.survey", "relay.npz"], "by itself"),
        (["north.survey", "north.survey"], "Two surveys"),
    ]:
        with pytest.raises(InputError, match=cause):
            relay.describe(files)
