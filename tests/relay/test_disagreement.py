"""Errors planted at one site are named by `describe`, `start` and `run`, and no others."""

from pathlib import Path

import polars as pl
import pytest
from patients import changed, patients, said, start, survey

from seqgd import InputError, relay

pytestmark = pytest.mark.usefixtures("cli")

SITES = ("north", "south", "west")
EXAMPLES = Path(__file__).parents[2] / "examples" / "sites"
READING = ("--label", "died", "--categorical", "ward", "--missing", "mean")
RUN = ("--cycles", 1, "--intercept", "--no-analyze")


def plant(fault, count=3, **options):
    """Survey sites whose last has the fault, and return their names."""
    names = SITES[-count:]
    for seed, name in enumerate(names[:-1]):
        survey(name, patients(seed))
    survey("west", fault(patients(9)), **options)
    return names


def in_relay(names, **settings):
    """Return what `describe` and `start` say."""
    described = relay.describe([f"{name}.survey" for name in names])
    return "\n".join(described.warnings), start(names, **settings)[1]


def in_run(cli, names, *options):
    """Return a run's warnings, and its advice on its files."""
    result = cli("run", *(f"{name}.csv" for name in names), *READING, *RUN, *options)
    paragraphs = (" ".join(part.split()) for part in result.stdout.split("\n\n"))
    return result.stderr, [it for it in paragraphs if it.startswith("Advice: Column")]


VALUES = {
    "other units": ("pressure", lambda it: it.with_columns(pl.col("pressure") / 7.5)),
    "larger units": ("height", lambda it: it.with_columns(pl.col("height") * 10)),
    "another origin": ("age", lambda it: it.with_columns(age=2020 - pl.col("age"))),
    "a code of 999": ("pressure", lambda it: changed(it, [3, 50], pressure=999)),
    "a constant": ("pressure", lambda it: it.with_columns(pressure=0)),
    "a constant with gaps": ("age", lambda it: changed(it.with_columns(age=0.1), [1], age=None)),
    "one level": ("ward", lambda it: it.with_columns(ward=pl.lit("a"))),
    "1/2 for 0/1": ("smoker", lambda it: it.with_columns(pl.col("smoker") + 1)),
}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("fault", VALUES)
def test_a_column_with_other_values_is_named_with_its_site(cli, fault, count):
    column, change = VALUES[fault]
    names = plant(change, count)
    described, started = in_relay(names)
    assert described in started
    assert described.startswith(f"Column '{column}'")
    assert described.count("Column") == 1
    assert "site 'west'" in (described if count == 2 else described.split("against")[0])
    if count == 3:
        warned, (advice,) = in_run(cli, names)
        assert "Column" not in warned
        assert f"'{column}'" in advice
        assert "west.csv" in advice


def test_levels_in_another_spelling_are_named(cli):
    names = plant(lambda it: it.with_columns(pl.col("ward") + " wing"))
    for text in (*in_relay(names), in_run(cli, names)[0]):
        assert "Column 'ward' has no level in common" in text
        assert "west" in text.split(", but")[0]


def test_different_rules_for_missing_values_are_named():
    survey("south", patients(0), missing="error")
    survey("west", patients(1), missing="drop")
    for text in in_relay(["south", "west"]):
        assert "`missing='error'` at site 'south'; `missing='drop'` at site 'west'" in text
    survey("south", patients(0), missing="mean")
    assert (
        "`missing='mean'` at site 'south'"
        in relay.describe(["south.survey", "west.survey"]).warnings[-1]
    )
    with pytest.raises(InputError, match="site 'south' was read with `missing='mean'`"):
        start(["south", "west"])


def test_an_outcome_in_another_coding_is_named(cli):
    names = plant(lambda it: it.with_columns(pl.col("died") + 1))
    for text in (*in_relay(names), start(names, positive=1)[1]):
        assert "only site 'west' uses 2" in text

    plant(lambda it: it.with_columns(pl.col("died").replace_strict({0: "alive", 1: "dead"})))
    assert "none of the labels of site 'west' ('alive', 'dead')" in start(names, positive=1)[1]
    assert "none of the labels of west.csv" in in_run(cli, names, "--positive", 1)[0]
    assert in_run(cli, names, "--positive", "1,dead") == ("", [])


def test_sites_that_count_different_labels_as_events_are_named():
    survey("south", patients(0), positive=1)
    survey("west", patients(1).with_columns(pl.col("died") + 1), positive=2)
    for text in in_relay(["south", "west"]):
        assert "2 at site 'west'" in text


@pytest.mark.parametrize(
    "copy", [patients(0), patients(0).sort("age").select(pl.nth(4, 1, 0, 2, 3, 5))]
)
def test_the_same_rows_as_two_sites_are_refused(copy):
    survey("south", patients(0))
    survey("west", copy)
    assert "the same rows" in relay.describe(["south.survey", "west.survey"]).warnings[0]
    with pytest.raises(InputError, match="'south' and 'west' surveyed the same rows"):
        start(["south", "west"])


def test_an_update_to_the_rows_of_another_site_is_refused():
    start(plant(lambda it: it))
    with pytest.raises(InputError, match="'south'"):
        relay.visit("relay.npz", "south.csv", site="west", update=True)


def test_sites_that_agree_or_are_small_are_not_nagged(cli):
    names = plant(lambda it: changed(it, range(117), smoker=0))
    assert in_relay(names) == ("", "")
    names = plant(lambda it: it[:19].with_columns(smoker=0, height=pl.col("height") * 10))
    assert in_relay(names) == ("", "")
    assert in_run(cli, names) == ("", [])
    for name in SITES:
        options = {"label": "outcome", "categorical": "plan", "overwrite": True}
        assert said(relay.survey, EXAMPLES / f"{name}.csv", f"{name}.survey", **options)[1] == ""
    assert in_relay(SITES) == ("", "")


def test_files_split_by_class_or_by_period_are_not_nagged(cli):
    for label, name in enumerate(SITES):
        frame = patients(label).with_columns(died=label, age=pl.col("age") + 100 * label)
        survey(name, frame)
    assert in_run(cli, SITES) == in_run(cli, SITES, "--positive", 0) == ("", [])
    assert "label" not in in_relay(SITES)[0]

    for year, name in enumerate(SITES):
        patients(year).with_columns(year=2020 + year, ward=pl.lit(name)).write_csv(f"{name}.csv")
    assert in_run(cli, SITES) == ("", [])


@pytest.mark.slow
def test_a_cluster_names_the_same_disagreements(cli, cluster):
    names = plant(lambda it: it.with_columns(age=0, ward=pl.col("ward") + "1"))
    warned, (advice,) = in_run(cli, names, "--scheduler", cluster.address)
    assert "Column 'ward' has no level in common" in warned
    assert "Column 'age' is 0 in every row of" in advice
