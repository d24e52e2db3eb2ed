"""A study of several formulas in merged rounds agrees with statsmodels on the pooled rows."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from relay_sites import merged_round, rounds_to_the_end, spoil_header, started, visited_copy

import seqgd
from seqgd import InputError, relay

pytestmark = [
    pytest.mark.usefixtures("cli"),
    pytest.mark.filterwarnings("ignore:.*filled", "ignore:This survey gives away a row"),
]

READING = {"label": "y", "categorical": "g", "missing": "mean"}
x, z, g = pl.col("x"), pl.col("z"), pl.col("g")
TERMS = {
    "x": [x],
    "z": [z],
    "g": [g == "b", g == "c"],
    "site": [pl.col("site") == "q", pl.col("site") == "r"],
    "log(z)": [z.log()],
    "I(x**2)": [x**2],
    "I(z > 20)": [z > 20],
    "x:z": [x * z],
}
"""The columns of each term, in an order that a formula keeps."""


def clinics(seed, classes=2):
    """Three sites with effects and means of their own, and with gaps in `x`."""
    random, frames = np.random.default_rng(seed), {}
    truth = random.normal(0, 0.5, (4, classes))
    for site in "pqr":
        rows = random.integers(70, 130)
        normal = random.normal(random.normal(0, 0.4, 2), 1, (rows, 2))
        levels = random.integers(0, 3, rows)
        scores = np.column_stack([normal, levels == 1, levels == 2]) @ truth
        scores += random.normal(0, 0.3, classes) + random.gumbel(size=(rows, classes))
        frames[site] = pl.DataFrame(
            {
                "x": pl.Series(np.where(np.arange(rows) < 4, np.nan, normal[:, 0])).fill_nan(None),
                "z": 20 * np.exp(normal[:, 1] / 2),
                "g": np.array(["a", "b", "c"])[levels],
                "y": scores.argmax(axis=1),
            }
        )
    return frames


def formula(terms):
    return f"y ~ {' + '.join(terms) or 1}"


def pooled_fit(frames, terms, **options):
    rows = pl.concat(frame.with_columns(site=pl.lit(site)) for site, frame in frames.items())
    rows = rows.with_columns(x.fill_null(x.mean()))
    columns = [rows.select(column).to_series() for term in terms for column in TERMS[term]]
    X = np.column_stack([*columns, np.ones(len(rows))]).astype(float)
    if options.get("cov_type") == "cluster":
        groups = rows["site"].rank("dense").to_numpy()
        options["cov_kwds"] = {"groups": groups, "use_correction": False}
    model = sm.Logit if rows["y"].max() == 1 else sm.MNLogit
    return model(rows["y"].to_numpy(), X).fit(disp=False, tol=1e-12, **options)


def against_the_first_class(model, fit):
    """Return the coefficients and their covariance as statsmodels has them."""
    coef = np.array([row["coef"] for row in model["coefficients"]], dtype=float)
    contrast = np.eye(len(coef))
    if fit.params.ndim == 2:
        terms, others = fit.params.shape
        contrast = np.kron(np.column_stack([-np.ones(others), np.eye(others)]), np.eye(terms))
    covariance = model["covariance"] and contrast @ np.array(model["covariance"]) @ contrast.T
    return contrast @ coef, covariance


def true_error(model, fit):
    coef, _ = against_the_first_class(model, fit)
    return np.abs((coef - fit.params.T.ravel()) / fit.bse.T.ravel()).max()


def assert_same_model(model, fit):
    assert model["converged"]
    assert true_error(model, fit) <= 1e-6
    assert (model["deviance"], model["aic"]) == pytest.approx((-2 * fit.llf, fit.aic), abs=1e-7)
    assert model["parameters"] == fit.params.size
    sizes = np.outer(fit.bse.T.ravel(), fit.bse.T.ravel())
    covariance = against_the_first_class(model, fit)[1]
    assert covariance / sizes == pytest.approx(fit.cov_params() / sizes, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_with_absent_sites_and_stale_copies(seed):
    random, frames = np.random.default_rng(seed), clinics(seed, classes=2 + seed % 2)
    studied = [[term for term in TERMS if random.random() < 0.45] for _ in range(2)]
    scale = ("none", "standard", "whiten")[seed % 3]
    started(frames, READING, formula=list(map(formula, studied)), scale=scale)
    fits, history = [pooled_fit(frames, terms) for terms in studied], []
    for number in range(40):
        history.append(shutil.copy("m.npz", f"round{number}.npz"))
        copies = ["m.npz"]
        for site in (site for site in frames if random.random() < 0.7):
            copies.append(visited_copy(site, random.choice(history[-3:])))
            if random.random() < 0.2:  # The copy goes on to another site, in turn.
                relay.visit(copies[-1], f"{random.choice(list(frames))}.csv")
        status = relay.merge(random.permutation(copies).tolist(), "m.npz", overwrite=True)
        for model, fit in zip(status.models, fits, strict=True):
            bound = model["error_bound"]
            assert bound is None or true_error(model, fit) <= bound + 1e-9
        if status.converged:
            break
    for model, fit in zip(status.models, fits, strict=True):
        assert_same_model(model, fit)


@pytest.mark.slow
def test_five_models_take_five_rounds_by_commands_alone(cli):
    frames, base = clinics(10), ["x", "z", "g"]
    studied = [["x"], base, [*base, "site"], [*base, "site", "I(x**2)", "x:z"], ["log(z)"]]
    started(frames, READING)
    formulas = [part for terms in studied for part in ("--formula", formula(terms))]
    surveys = [f"{site}.csv.survey" for site in frames]
    begun = cli("relay", "start", *surveys, "--out", "m.npz", "--overwrite", *formulas).stdout
    assert "Models 4 and 5: The surveys lack" in begun
    for _ in range(5):
        for site in frames:
            visit = cli("relay", "visit", shutil.copy("m.npz", f"{site}.npz"), f"{site}.csv").stdout
        merge = ["relay", "merge", "p.npz", "q.npz", "r.npz", "--out", "m.npz", "--overwrite"]
        status = cli.json(*merge)
    assert status == cli.json("relay", "status", "m.npz")
    assert (status["converged"], status["next"]) == (True, None)

    models, fits = status["models"], [pooled_fit(frames, terms) for terms in studied]
    for model, fit, terms in zip(models, fits, studied, strict=True):
        assert_same_model(model, fit)
        assert model["formula"] == formula(terms)
    assert status["coefficients"] == models[-1]["coefficients"]
    assert status["error_bound"] == max(model["error_bound"] for model in models)
    assert models[0]["likelihood_ratio"] is models[4]["likelihood_ratio"] is None
    ratio = models[2]["likelihood_ratio"]
    assert ratio["statistic"] == pytest.approx(2 * (fits[2].llf - fits[1].llf), abs=1e-7)
    assert ratio["df"] == 2
    wald = fits[1].wald_test(np.eye(5)[2:4], scalar=True)
    expected = {"statistic": wald.statistic, "df": 2, "p_value": wald.pvalue}
    assert models[1]["term_tests"]["g"] == pytest.approx(expected, rel=1e-4)
    assert seqgd.load_model("m.npz").features == ("log(z)",)

    text = begun + visit + cli("relay", "status", "m.npz").stdout
    assert all(words in text for words in ("logistic regression", "y is 1", "Model 3: y ~"))
    assert not re.search(r"\+1|\bK\b|[Tt]ask", text)


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["robust", "cluster"])
def test_robust_and_clustered_errors_survive_merging(cli, errors):
    frames, terms = clinics(11), ["x", "log(z)"]
    started(frames, READING)
    options = ["--formula", formula(terms), "--errors", errors, "--tol", "1e-7", "--overwrite"]
    cli("relay", "start", *(f"{site}.csv.survey" for site in frames), "--out", "m.npz", *options)
    found = [row["std_error"] for row in rounds_to_the_end(frames).coefficients]
    if errors == "robust":
        expected = pooled_fit(frames, terms, cov_type="HC0").bse
    else:
        expected = pooled_fit(frames, terms, cov_type="cluster").bse * np.sqrt(3 / 2)
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_model_waits_for_every_site_and_begins_with_the_last_visit_in_turn():
    frames = clinics(12)
    started(frames, READING, formula=["y ~ x", "y ~ x:z"])
    assert "waits for the first visit of 'q'," in str(relay.visit("m.npz", "p.csv"))
    status = relay.merge([visited_copy("p"), visited_copy("q")], "m.npz", overwrite=True)
    assert (status.next, status.error_bound, status.coef) == ("r", None, [0])
    assert relay.visit("m.npz", "r.csv").coef != [0]
    assert_same_model(rounds_to_the_end(frames).models[1], pooled_fit(frames, ["x:z"]))


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["standard", "whiten"])
def test_a_penalty_applies_to_a_formulas_own_scaled_terms(scale):
    frames = clinics(13)
    started(frames, READING, formula=["y ~ z + g", "y ~ z + log(z)"], l2=30, scale=scale)
    status = rounds_to_the_end(frames)
    for model, columns in zip(status.models, ([z, *TERMS["g"]], [z, z.log()]), strict=True):
        rows = pl.concat(frames.values())
        X = np.column_stack([rows.select(column).to_series() for column in columns]).astype(float)
        settings = {"solver": "newton", "intercept": True, "l2": 30, "scale": scale}
        run = seqgd.train([(X, rows["y"].to_numpy())], **settings).model
        found = [row["coef"] for row in model["coefficients"]]
        assert found == pytest.approx([*run.coef, run.intercept], abs=1e-6)
        assert model["aic"] is model["likelihood_ratio"] is None


def test_the_model_without_terms_has_nothing_to_scale():
    frames = clinics(13)
    started(frames, READING, formula="y ~ 1", scale="whiten")
    assert_same_model(rounds_to_the_end(frames).models[0], pooled_fit(frames, []))


def test_surveys_without_cross_products_cost_one_round():
    frames = clinics(14)
    # The two columns differ in one row only, so their cross-products would give that row away.
    first_row = pl.int_range(pl.len()) == 0
    frames = {site: it.with_columns(twin=z + first_row) for site, it in frames.items()}
    with pytest.warns(seqgd.SeqgdWarning, match="without cross-products"):
        begun = started(frames, READING | {"min_count": 3}, formula="y ~ x + z + g")
    assert "waits for the first visit" in str(begun)
    assert_same_model(rounds_to_the_end(frames, 5).models[0], pooled_fit(frames, ["x", "z", "g"]))


def test_a_site_with_one_label_has_no_estimate_and_the_other_terms_keep_their_errors():
    frames = clinics(15)
    small = frames["p"].filter(pl.col("y") == 0).drop_nulls().head(3)
    started(frames | {"s": small}, READING, formula="y ~ z + site")
    status = rounds_to_the_end("pqrs")
    fit, rows = pooled_fit(frames, ["z", "site"]), {it["term"]: it for it in status.coefficients}
    assert status.converged
    assert rows.pop("site=s")["std_error"] is None
    assert [row["coef"] for row in rows.values()] == pytest.approx(fit.params, abs=1e-6)
    assert [row["std_error"] for row in rows.values()] == pytest.approx(fit.bse, rel=1e-4)
    assert "site=s" in str(status).split("Model 1")[-1]


def test_a_loose_tolerance_ends_with_standard_errors():
    frames = clinics(16)
    started(frames, READING, formula="y ~ x + z", tol=0.1)
    status, fit = rounds_to_the_end(frames), pooled_fit(frames, ["x", "z"])
    assert true_error(status.models[0], fit) <= status.error_bound <= 0.1
    assert [row["std_error"] for row in status.coefficients] == pytest.approx(fit.bse, rel=0.01)


@pytest.mark.slow
def test_one_separated_model_halts_and_the_others_converge():
    frames = {site: it.with_columns(y=(z > 21).cast(int)) for site, it in clinics(17).items()}
    started(frames, READING, formula=["y ~ x", "y ~ z"])
    status = rounds_to_the_end(frames, most=60)
    assert (status.converged, status.error_bound, status.next) == (False, None, None)
    assert "separated in model 2" in str(status)
    assert_same_model(status.models[0], pooled_fit(frames, ["x"]))


def test_what_a_formula_does_not_combine_with_is_refused():
    frames = clinics(18)
    for options, said in [
        ({"formula": "y ~ x", "solver": "gd"}, "Leave out `solver`"),
        ({"formula": "y ~ x", "intercept": False}, "with an intercept"),
        ({"formula": []}, "is empty"),
        ({"formula": 3}, "is text"),
        ({"formula": "x ~ z"}, "left side"),
    ]:
        with pytest.raises(InputError, match=said):
            started(frames, READING, **options)
    started(frames, READING, formula=["y ~ z", "y ~ log(x)"])
    before = Path("m.npz").read_bytes()
    with pytest.raises(InputError, match=r"log\(x\)"):
        relay.visit("m.npz", "p.csv")
    assert Path("m.npz").read_bytes() == before


@pytest.mark.slow
def test_no_value_in_a_studys_header_gives_a_traceback(cli):
    started(clinics(19), READING, formula=["y ~ g + site", "y ~ x:z"])
    merged_round("pq")
    random, statuses = np.random.default_rng(0), set()
    for _ in range(12):
        spoil_header(shutil.copy("m.npz", "copy"), random)
        for command in (
            ["merge", "copy", "--out", "new", "--overwrite"],
            ["visit", "copy", "r.csv"],
        ):
            statuses.add(cli("relay", *command, status=None).exit_code)
    assert {2} <= statuses <= {0, 1, 2}
