"""Stata, SPSS and SAS files."""

import datetime
import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import seqgd
from seqgd import InputError, SeqgdWarning, read, relay

pytestmark = pytest.mark.filterwarnings("error::seqgd.errors.SeqgdWarning")
INPUTS = Path(__file__).parent / "inputs"
LABELS = {
    "pain": {1: "none", 2: "mild", 10: "bad"},
    "outcome": {0: "well", 1: "ill"},
    "age": {999: "refused"},
}
ROWS = {"pain": [10, 1, 2, 10], "age": [0.0, 41.5, 50.0, 63.0], "outcome": [1, 0, 0, 1]}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows=ROWS, labels=LABELS, **options):
    writer = pyreadstat.write_dta if name.endswith(".dta") else pyreadstat.write_sav
    writer(pd.DataFrame(rows), name, variable_value_labels=labels, **options)
    return name


def test_a_transport_file_beside_a_csv_gives_the_coefficient_of_statsmodels():
    tasks = read(INPUTS / "site.csv", INPUTS / "site.xpt", categorical="sex", reference="first")
    run = seqgd.train(tasks, intercept=True, solver="newton", analyze=False)
    assert tasks.features == ("age", "sex=M")
    assert np.ravel(run.model.coef)[1] == pytest.approx(1.267, abs=5e-4)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_has_true_zeros_and_gaps_and_is_whole(version):
    frame = pd.DataFrame({"X": [0.0, np.nan, 0.1], "LABEL": [0, 1, 1]})
    pyreadstat.write_xport(frame, "t.xpt", file_format_version=version)
    with pytest.warns(SeqgdWarning, match="1 row of 3"):
        assert read("t.xpt", missing="drop")["t"][0].tolist() == [[0], [0.1]]
    data = Path("t.xpt").read_bytes()
    for damaged, message in ((data[:-50], "cut short"), (data + data[240:], "several")):
        Path("t.xpt").write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            read("t.xpt")


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_value_labels_give_the_levels_the_classes_and_their_order(name):
    Path("t.gz").write_bytes(gzip.compress(Path(write(name)).read_bytes()))
    tasks = read("t.gz", label="outcome", categorical="auto")
    assert tasks.features == ("pain=none", "pain=mild", "pain=bad", "age")
    assert tasks["t"][0][:2].tolist() == [[0, 0, 1, 0], [1, 0, 0, 41.5]]
    model = seqgd.train(tasks, cycles=1, analyze=False).model
    assert list(model.classes) == ["well", "ill"]
    turned = seqgd.train(tasks, cycles=1, positive="well", analyze=False).model
    assert np.array_equal(turned.coef, -model.coef)


def test_a_stata_file_that_has_lost_its_value_labels_is_refused():
    data = Path(write("t.dta")).read_bytes()
    Path("t.dta").write_bytes(data[: data.index(b"<lbl>")])
    with pytest.raises(InputError, match="cut short"):
        read("t.dta", label="outcome")


def test_codes_without_a_label_take_their_place_among_the_others():
    write("t.dta", {"q": [3, 1, 5, 2], "label": [0, 1, 0, 1]}, {"q": {1: "never", 5: "always"}})
    assert read("t.dta", categorical="q").features == ("q=never", "q=2", "q=3", "q=always")


def test_labelled_codes_that_are_read_as_numbers_are_named():
    write("t.sav", ROWS | {"age": [999, 41, 50, 63]})
    with pytest.warns(SeqgdWarning) as caught:
        assert read("t.sav", label="outcome")["t"][0][0].tolist() == [10, 999]
    assert "`categorical=['pain']`" in str(caught[0].message)
    assert "`na=['age=999']`" in str(caught[1].message)


def test_declared_missing_codes_are_missing():
    rows = {"age": [-9, 30, 40, 50, 60], "sex": ["F", "X", "M", "F", "M"], "label": [0, 1, 9, 0, 1]}
    ranges = {"age": [{"lo": -9, "hi": -1}], "sex": ["X"], "label": [9]}
    write("t.sav", rows, {"label": {0: "no", 1: "yes", 9: "lost"}}, missing_ranges=ranges)
    rows = {
        "age": ["a", 30, 40, 50, 60],
        "sex": ["F", "", "M", "F", "M"],
        "label": [0, 1, "b", 0, 1],
    }
    tagged = {"age": ["a"], "label": ["b"]}
    write("t.dta", rows, {"label": {0: "no", 1: "yes", "b": "lost"}}, missing_user_values=tagged)
    for name in ("t.sav", "t.dta"):
        with pytest.warns(SeqgdWarning, match="3 rows of 5"):
            X, y = read(name, categorical="auto", missing="drop")["t"]
        assert (X.tolist(), y.tolist()) == ([[50, 1, 0], [60, 0, 1]], ["no", "yes"])


@pytest.mark.parametrize("na", ["pain=10", "pain=bad"])
def test_na_takes_a_code_or_its_label(na):
    with pytest.warns(SeqgdWarning, match="2 rows of 4"):
        tasks = read(write("t.sav"), label="outcome", categorical="pain", na=na, missing="drop")
    assert tasks.features == ("pain=none", "pain=mild", "age")


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_dates_are_no_numbers(name):
    days = [datetime.date(2024, 1, 1 + row % 2) for row in range(4)]
    write(name, {"day": days, "x": [1, 2, 3, 4], "label": [0, 1, 1, 0]}, None)
    with pytest.raises(InputError, match=r"Try `ignore=\['day'\]`"):
        read(name)
    assert read(name, task="day").names == ("2024-01-01", "2024-01-02")


def test_a_level_of_single_precision_is_spelt_as_stata_shows_it():
    frame = pd.DataFrame({"dose": np.float32([0.1, 0.3]), "label": [0, 1]})
    frame.to_stata("t.dta", write_index=False)
    assert read("t.dta", categorical="dose").features == ("dose=0.1", "dose=0.3")


def test_a_relay_of_sites_that_code_their_labels_differently_reaches_the_pooled_fit():
    statsmodels = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    pain, age = rng.choice([1, 2, 10], 200), rng.normal(50, 9, 200)
    ill = (rng.random(200) < 0.2 + pain / 20).astype(int)
    write("a.dta", {"pain": pain[:100], "age": age[:100], "outcome": ill[:100]})
    recoded = {"pain": pain[100:], "age": age[100:], "outcome": ill[100:] + 1}
    write("b.sav", recoded, LABELS | {"outcome": {1: "well", 2: "ill"}})
    for file in ("a.dta", "b.sav"):
        relay.survey(file, f"{file}.survey", label="outcome", categorical="auto")
    settings = {"solver": "newton", "intercept": True, "reference": "first"}
    relay.start(["a.dta.survey", "b.sav.survey"], "relay.npz", **settings)
    for file in ("a.dta", "b.sav") * 6:
        relay.visit("relay.npz", file)
    X = np.column_stack([pain == 2, pain == 10, age, np.ones(200)])
    model = seqgd.load_model("relay.npz")
    assert model.features == ("pain=mild", "pain=bad", "age")
    pooled = statsmodels.Logit(ill, X).fit(disp=False).params
    assert np.ravel(model.coef) == pytest.approx(pooled[:3], abs=1e-6)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"a Stata file.*seqgd\[stats\]"):
        read(INPUTS / "small.dta")
