"""Copies of a relay file merge to the same file in any order, or are refused for a named cause."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from relay_sites import merged_round, rounds_to_the_end, started, visited_copy, write

from seqgd import InputError, relay

pytestmark = pytest.mark.usefixtures("cli")

FIXTURES = Path(__file__).parents[1] / "fixtures"
STUDY = {"formula": ["label ~ x", "label ~ x * z + site"]}


def sites(seed=0):
    random = np.random.default_rng(seed)
    return {
        site: pl.DataFrame(random.normal(size=(40, 2)), ["x", "z"]).with_columns(
            label=random.integers(0, 2, 40)
        )
        for site in "abc"
    }


def merged(*copies):
    relay.merge(copies, "out.npz", overwrite=True)
    return Path("out.npz").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [0, 2])
def test_neither_order_nor_repetition_changes_a_byte(rounds):
    started(sites(), **STUDY)
    shutil.copy("m.npz", "stale.npz")
    for _ in range(rounds):
        merged_round("abc")
    copies = [visited_copy("a"), visited_copy("b"), visited_copy("c")]
    relay.visit("b.npz", "c.csv")  # Now two copies hold different visits of the same number.
    results = {merged(*order) for order in itertools.permutations(copies)}
    results.add(merged(*copies, *copies))
    results.add(merged("m.npz", *copies, "stale.npz"))
    assert len(results) == 1


def test_merging_a_merged_file_again_changes_nothing():
    started(sites(), **STUDY)
    merged_round("abc")
    merged_round("abc")
    content = Path("m.npz").read_bytes()
    assert merged("m.npz") == merged("a.npz", "m.npz", "b.npz") == content


def test_a_site_falls_behind_after_two_missed_rounds_and_catches_up_with_one_visit():
    started(sites(), solver="newton", intercept=True, tol=0)
    statuses = [merged_round(present) for present in ("abc", "bc", "bc", "abc", "ab")]
    assert [status.behind for status in statuses] == [[], [], ["a"], [], []]
    assert [status.next for status in statuses] == ["a", "a", "a", "a", "c"]
    assert statuses[-1].visits == {"a": 3, "b": 5, "c": 4}
    assert relay.visit("m.npz", "c.csv").stage == 13


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"formula": ["label ~ x", "label ~ z"]}, "differ in columns or formulas"),
        ({"formula": "label ~ x"}, "formulas differ"),
        (STUDY | {"l2": 1}, "differ in `l2`"),
        (STUDY | {"scale": "standard"}, "differ in `scale`"),
        (STUDY | {"positive": 0}, "differ in `classes`"),
        ({}, "gradient descent"),
    ],
)
def test_copies_of_other_relays_are_refused(other, said):
    started(sites(), **STUDY)
    started(sites(), out="other.npz", **other)
    with pytest.raises(InputError, match=said):
        merged("m.npz", "other.npz")
    assert not Path("out.npz").exists()


def test_other_sites_no_copies_and_an_existing_file_are_refused(cli):
    started(sites(), **STUDY)
    relay.start(["b.csv.survey", "a.csv.survey"], "other.npz", **STUDY)
    assert "sites differ" in cli.refusal("relay", "merge", "m.npz", "other.npz", "--out", "new")
    assert "--overwrite" in cli.refusal("relay", "merge", "m.npz", "--out", "other.npz")
    assert "not a seqgd model" in cli.refusal("relay", "merge", "a.csv.survey", "--out", "new")
    with pytest.raises(InputError, match="at least one"):
        merged()


@pytest.mark.slow
def test_an_update_goes_between_rounds():
    frames = sites()
    started(frames, **STUDY)
    merged_round("abc")
    frames["a"] = frames["a"].head(30)
    write(frames)
    with pytest.raises(InputError, match="different rows of site 'a'"):
        merged(visited_copy("b"), visited_copy("a", update=True))
    relay.visit("m.npz", "a.csv", update=True)
    updated = rounds_to_the_end("abc")
    started(frames, **STUDY)
    assert updated.converged
    assert updated.coef == pytest.approx(rounds_to_the_end("abc").coef, abs=1e-6)


def test_a_relay_that_was_scaled_from_other_surveys_is_refused():
    frames, settings = sites(), {"solver": "newton", "intercept": True, "scale": "standard"}
    started(frames, out="old.npz", **settings)
    frames["a"] = frames["a"].head(30)
    started(frames, **settings)
    relay.visit("old.npz", "a.csv", update=True)
    with pytest.raises(InputError, match="started from other surveys"):
        merged("m.npz", "old.npz")


def test_copies_of_a_file_of_format_2_merge_to_the_model_that_visits_in_turn_reach():
    shutil.copytree(FIXTURES / "format2/relay", ".", dirs_exist_ok=True)
    shutil.copy("relay.npz", "m.npz")
    while site := relay.status("relay.npz").next:
        in_turn = relay.visit("relay.npz", f"{site}.csv")
    status = rounds_to_the_end(["north", "south"])
    assert status.converged
    assert status.coef == pytest.approx(in_turn.coef, abs=1e-6)
