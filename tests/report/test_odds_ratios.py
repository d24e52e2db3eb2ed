"""The tables of coefficients and odds ratios, and the forest plot."""

import math

import pytest

import seqgd
from seqgd.data.encoding import Encoding
from seqgd.data.formula_parser import formula_encoding
from seqgd.report import style
from seqgd.report.coefficients import coefficient_table, odds_ratio_text
from seqgd.report.forest import forest

WARDS = Encoding(2, ("a", "ward"), {1: ("y", "z")}, reference={1: "x"})


def term(name, coef, error=None):
    row = {"term": name, "coef": coef, "std_error": error, "p_value": error}
    ends = {"odds_ratio": 0, "odds_ratio_low": -2, "odds_ratio_high": 2}
    return row | {key: error and math.exp(coef + end * error) for key, end in ends.items()}


def test_the_table_has_only_filled_columns_and_the_leading_rows():
    table = coefficient_table([term("a", -3), term("b", 1), term("c", 2)], most=2)
    assert table.header == ["Term: largest 2 of 3", "Coefficient"]
    assert table.rows == [("a", "-3"), ("c", "2")]
    table = coefficient_table([term("a", -3, 9), term("b", 1, 0.25), term("c", 2)], most=1)
    assert table.rows == [("b", "1", "0.25", "2.72", "1.65 to 4.48", "0.25")]


def test_a_reference_level_and_a_term_without_an_estimate_have_rows():
    table = coefficient_table([term("a", 1), term("ward=y", None), term("ward=z", 2)], 20, WARDS)
    assert table.rows[1:] == [("ward=x", "reference"), ("ward=y", "no estimate"), ("ward=z", "2")]


def test_many_sites_do_not_crowd_out_the_other_terms():
    sites = dict.fromkeys(map(str, range(60)), 1)
    encoding = formula_encoding("y ~ site + a", Encoding(1, ("a",), means=(0.0,)), sites)
    rows = [term(name, 0.1 if name == "a" else 5, 1) for name in encoding.features]
    shown = [row[:2] for row in coefficient_table(rows, 20, encoding).rows]
    assert shown == [("site (59 coefficients)", "adjusted for"), ("a", "0.1")]


def test_an_odds_ratio_has_the_digits_that_its_interval_needs():
    assert odds_ratio_text(term("a", -0.004, 0.001)) == "0.9960 (0.9940 to 0.9980)"
    assert odds_ratio_text(term("a", 0, 3)) == "1.00 (0.0025 to 403)"


def test_the_forest_plot_has_odds_ratios_on_a_log_axis_and_no_intercept():
    rows = [term("$a", 1, 0.25), term("b", 5), term("ward=y", -1, 1), term("(intercept)", 90, 9)]
    ax = forest(rows, encoding=WARDS).ax
    assert ax.get_xscale() == "log"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a", "ward=x", "ward=y"]
    ends = [math.log(end) for bar in ax.collections[0].get_segments() for end in bar[:, 0]]
    assert ends == pytest.approx([0.5, 1.5, -3, 1])
    assert style.image(ax.figure, "svg")
    with pytest.raises(seqgd.InputError, match="needs standard errors"):
        forest(rows[1:2])
