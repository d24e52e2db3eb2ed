"""The steps of a relay as functions. Each command of `seqgd relay` calls the one of its name."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from seqgd.data.files.options import ReadOptions
from seqgd.errors import InputError
from seqgd.relay import file as relay_file
from seqgd.relay import results
from seqgd.relay.file import RelayFile
from seqgd.relay.options import SITE_READING, as_path, known_options
from seqgd.relay.results import Result
from seqgd.settings import OPTIONS, Settings

PathLike: TypeAlias = str | os.PathLike[str]


def start(
    surveys: Iterable[PathLike] | PathLike,
    out: PathLike,
    *,
    formula: str | Iterable[str] | None = None,
    reference: str | Iterable[str] | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Result:
    """Make a relay file from the sites' surveys, and fix its models and settings.

    Anyone can do this, once, since it needs no rows. The levels, means, scaling and step size are
    those that `seqgd.train` would take from the sites' rows together.

    Parameters
    ----------
    surveys : paths
        The survey of each site.
    out : path
        The relay file to write.
    formula : str or list of str, optional
        A formula for each model, such as ``"died ~ age * sex + site"``. Each is a logistic
        regression with an intercept, fitted by "newton". Its terms are columns, ``a:b``, ``a*b``,
        ``I(…)`` with arithmetic and comparisons, ``log``, ``sqrt``, ``rcs(x, [knots])``, ``C(x)``
        and ``site``. Without a formula there is one model, of all the surveyed columns.
    reference : "first" or mapping, optional
        For categorical columns, the level that gets no feature. In a formula it is the first level,
        unless this names another.
    overwrite : bool, default=False
        Replace a survey or relay file at `out`. No other file is ever replaced.
    **settings
        Keywords of `seqgd.train`: `solver` ("gd" or "newton"), `tol`, `errors`, `steps`,
        `step_size`, `loss`, `intercept`, `scale`, `l2`, `positive`, `start`, `correct_drift`,
        `proximal`, `class_weight` and `task_weight`. Only "newton" can say when the relay has
        converged, and only its copies can be merged.

    Returns
    -------
    dict
        The keys `sites`, `rows`, `features` (of the last model), `classes`, `steps`, `step_size`
        and `advice`. They are attributes too, and printing it gives the command's text.

    Raises
    ------
    InputError
        The surveys do not fit together or lack what a setting needs, or a formula is refused.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from seqgd.relay import survey
    >>> rows = "".join(f"{age},{'abc'[age % 3]},{age % 2}\\n" for age in range(30, 60))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "north.csv")
    ...     _ = file.write_text("age,ward,died\\n" + rows)
    ...     _ = survey(file, f"{folder}/s", label="died", categorical="ward")
    ...     started = start(f"{folder}/s", f"{folder}/study.npz", formula="died ~ log(age) + ward")
    >>> started.features
    ['log(age)', 'ward=b', 'ward=c']
    """
    from seqgd.relay.starting import start_relay
    from seqgd.relay.surveys import Survey

    target, formulas = as_path(out), _formulas(formula)
    if formulas:
        settings = {"solver": "newton", "intercept": True} | settings
    chosen = Settings(**known_options(settings, OPTIONS, "start"))
    levels = ReadOptions(reference=reference).reference  # type: ignore[arg-type]
    relay_file.require_replaceable(target, overwrite)
    relay, advice = start_relay(list(map(Survey.load, _paths(surveys))), chosen, levels, formulas)
    result = results.of_start(relay, advice)
    relay_file.create(target, relay.to_bytes(), overwrite)
    return result


def visit(
    model: PathLike,
    file: PathLike,
    *,
    site: str | None = None,
    update: bool = False,
    **reading: Any,
) -> Result:
    """Train one stage of every model on a site's rows, and replace the relay file.

    Each site does this again and again. Under "gd" the stage is K steps w ← w − η ∇L_m(w) on this
    site's loss [1]_. Under "newton" it minimises L_m(w) plus the second-order expansions that the
    other sites have left.

    Parameters
    ----------
    model : path
        The relay file. It is replaced as a whole, or not at all.
    file : path
        The site's rows.
    site : str, optional
        The site's name. By default, the file's stem.
    update : bool, default=False
        Accept rows that have changed since the site's survey or last visit. They are refused if
        the relay would then reach a wrong model, and the site must survey again.
    **reading
        Keywords of `seqgd.read`, but only those that have changed: the relay file remembers them.

    Returns
    -------
    dict
        Of this site: `site`, `rows`, `updated`, `visits`, `loss_rise`, `loss_before`, `loss`,
        `accuracy_before` and `accuracy`. Of the relay: `stage`, `step_size`, `weights`, `coef`,
        `intercept`, and as in `status`, `converged`, `error_bound`, `next` and `behind`. Losses,
        accuracies and weights are those of the last model. The keys are attributes too, and
        printing it gives the command's text.

    Raises
    ------
    InputError
        The site is unknown, its rows have changed, a term is not finite on some row, or the visit
        would single out fewer rows than the survey's `min_count`.
    RunError
        The stage diverged, or the file cannot be written. Any exception that comes after the file
        was replaced, Ctrl-C too, has a note that the visit was counted.

    References
    ----------
    .. [1] Jung, Cho and Yun, "Convergence and Implicit Bias of Gradient Descent on Continual Linear
       Classification", ICLR 2025. Relays and Newton's method are beyond that paper.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from seqgd.relay import survey
    >>> rows = "".join(f"{dose},{dose % 5 > 1}\\n" for dose in range(10))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file, model = pathlib.Path(folder, "north.csv"), f"{folder}/study.npz"
    ...     _ = file.write_text("dose,cured\\n" + rows)
    ...     _ = survey(file, f"{folder}/s", label="cured")
    ...     _ = start(f"{folder}/s", model, formula="cured ~ dose")
    ...     first = visit(model, file)
    >>> first.converged, round(first.coef[0], 3)
    (True, 0.345)
    """
    from seqgd.relay.site import site_name
    from seqgd.relay.visits import visiting

    path, options = as_path(file), known_options(reading, SITE_READING, "visit")
    with visiting(as_path(model), path, site_name(site, path), options, update=update) as done:
        return results.of_visit(*done)


def merge(
    copies: Iterable[PathLike] | PathLike, out: PathLike, *, overwrite: bool = False
) -> Result:
    """Merge copies of a relay file that the sites have visited at the same time.

    Anyone can do this, since it needs no rows. The merged file has each site's newest visit, and
    goes out to the sites for the next round. The order of the copies makes no difference, and
    neither does giving one twice. A site may miss a round, and a copy may have had several visits.

    Parameters
    ----------
    copies : paths
        Copies of one relay file whose solver is "newton". They are only read.
    out : path
        The relay file to write.
    overwrite : bool, default=False
        Replace a survey or relay file at `out`. No other file is ever replaced.

    Returns
    -------
    dict
        What `status` returns for the merged file.

    Raises
    ------
    InputError
        The copies are of different relays or of gradient descent, or they hold different rows of
        one site, as they do if one was visited with `update=True`.

    Examples
    --------
    >>> import contextlib, pathlib, shutil, tempfile
    >>> from seqgd.relay import survey
    >>> sites = {"north": range(10), "south": range(3, 20)}
    >>> with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    ...     for site, doses in sites.items():
    ...         rows = "".join(f"{dose},{dose % 5 > 1}\\n" for dose in doses)
    ...         _ = pathlib.Path(f"{site}.csv").write_text("dose,cured\\n" + rows)
    ...         _ = survey(f"{site}.csv", f"{site}.survey", label="cured")
    ...     _ = start(["north.survey", "south.survey"], "study.npz", formula="cured ~ dose")
    ...     while not status("study.npz").converged:
    ...         for site in sites:
    ...             _ = visit(shutil.copy("study.npz", f"{site}.npz"), f"{site}.csv")
    ...         merged = merge(["north.npz", "south.npz"], "study.npz", overwrite=True)
    >>> merged.visits
    {'north': 2, 'south': 2}
    """
    from seqgd.relay.merging import merge_copies

    target = as_path(out)
    relay_file.require_replaceable(target, overwrite)
    relay = merge_copies(_paths(copies))
    result = results.of_status(relay, merged=True)
    relay_file.create(target, relay.to_bytes(), overwrite)
    return result


def status(model: PathLike) -> Result:
    """Say whether a relay has converged and which site should go next, and give its statistics.

    Under "newton" a model has converged once every coefficient is provably within `tol` standard
    errors of the pooled model's. The bound needs only the relay file, and holds however long a site
    has been away. Under "gd" there is no bound, so `converged` is never true.

    Parameters
    ----------
    model : path
        The relay file, which is only read.

    Returns
    -------
    dict
        These keys cover all models: `converged`; `error_bound` (or None); `next` (the site that has
        waited longest, or None if no visit would help); `behind` (the sites that have missed two
        rounds); and `visits` (by site). `coef`, `intercept` and `coefficients` (a dictionary for
        each term) are those of the last model.

        `models` has a dictionary for each model, with its `formula`, `converged`, `error_bound`,
        `coefficients`, `parameters`, `deviance`, `aic`, `covariance`, `term_tests` (Wald's test of
        each whole term) and `likelihood_ratio` (against the model before, if that is nested in
        it). A test has `statistic`, `df` and `p_value`. Whatever is not valid is None.

        The keys are attributes too, and printing it gives the command's text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from seqgd.relay import survey
    >>> rows = "".join(f"{dose},{dose % 5 > 1}\\n" for dose in range(10))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file, model = pathlib.Path(folder, "north.csv"), f"{folder}/study.npz"
    ...     _ = file.write_text("dose,cured\\n" + rows)
    ...     _ = survey(file, f"{folder}/s", label="cured")
    ...     _ = start(f"{folder}/s", model, formula=["cured ~ 1", "cured ~ dose"])
    ...     _ = visit(model, file)
    ...     now = status(model)
    >>> now.converged, round(now.models[1]["likelihood_ratio"]["p_value"], 2)
    (True, 0.16)
    """
    return results.of_status(RelayFile.load(as_path(model)))


def _paths(paths: Iterable[PathLike] | PathLike) -> list[Path]:
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        return [as_path(paths)]
    return [as_path(path) for path in paths]


def _formulas(formula: str | Iterable[str] | None) -> list[str]:
    if formula is None:
        return []
    if isinstance(formula, str) or not isinstance(formula, Iterable):
        return [formula]  # The parser refuses whatever is not text.
    if not (formulas := list(formula)):
        raise InputError("`formula` is empty. Give a formula such as 'y ~ age + sex', or None.")
    return formulas
