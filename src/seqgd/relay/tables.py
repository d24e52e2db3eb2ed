"""The tables that describe a relay's settings, formulas and sites, for a terminal or a page."""

from collections.abc import Sequence
from typing import Any

from seqgd.engine.plan import Plan
from seqgd.relay.file import RelayFile
from seqgd.utils.tables import TextTable, number
from seqgd.utils.text import counted, listed, quoted

_MAX_COUNTED_CLASSES = 6
"""With more classes than this, the table of sites has no column for each."""
_ERRORS = {"model": "", "robust": "robust", "cluster": "clustered by site"}


def settings_table(relay: RelayFile) -> TextTable:
    plan, encoding = relay.plan, relay.plan.encoding
    rows = _of_regression(plan) if plan.solver == "newton" else _of_descent(plan)
    if encoding.formula is None:
        intercept = ", and an intercept" if plan.intercept else ""
        rows["Features"] = f"{encoding.width:,}{intercept}"
        rows["Reference levels"] = ", ".join(it.reference for it in encoding.terms if it.reference)
    if (scale := relay.models[-1].scale) != "none" or plan.solver != "newton":
        rows["Scale"] = scale
    rows["l2 penalty"] = number(plan.l2) if plan.l2 else ""
    rows["Class weights"] = _weights(plan.classes.values, plan.class_weight)
    rows["Site weights"] = _weights(plan.tasks, plan.task_weight)
    return TextTable([(title, text) for title, text in rows.items() if text])


def formula_table(relay: RelayFile) -> TextTable:
    formulas = [model.plan.encoding.formula for model in relay.models]
    rows = [(str(index), it.text) for index, it in enumerate(formulas, 1) if it is not None]
    return TextTable(rows, ("Model", "Formula"))


def site_table(relay: RelayFile) -> TextTable:
    """Return each site's counts. A dash stands for one that a file of release 1.0 lacks."""
    plan, sites = relay.plan, relay.sites
    columns: dict[str, Sequence[int | None]] = {"Rows": plan.rows}
    values = plan.classes.values
    titles = {1: "Events"} if len(values) == 2 else dict(enumerate(map(quoted, values)))
    if len(titles) <= _MAX_COUNTED_CLASSES:
        for at, title in titles.items():
            columns[title] = [None if it.class_rows is None else it.class_rows[at] for it in sites]
    columns["Missing cells"] = [site.missing_cells for site in sites]
    if any(site.dropped_rows for site in sites):
        columns["Rows left out"] = [site.dropped_rows for site in sites]
    columns["Visits"] = [site.visits for site in sites]
    cells = ([number(None) if n is None else f"{n:,}" for n in each] for each in columns.values())
    return TextTable(list(zip(plan.tasks, *cells, strict=True)), ("Site", *columns), 1)


def _of_regression(plan: Plan) -> dict[str, str]:
    return {
        "Method": "logistic regression"
        if plan.shape[0] == 1
        else "multinomial logistic regression",
        "Outcome": _outcome(plan),
        "Standard errors": _ERRORS[plan.errors],
        "Tolerance": f"{number(plan.tol)} standard errors",
    }


def _of_descent(plan: Plan) -> dict[str, str]:
    from seqgd.report.summary import step_size_text

    steps = counted(plan.common_steps, "step") if plan.common_steps else "each site's own steps"
    return {
        "Method": "gradient descent",
        "Outcome": _outcome(plan),
        "Each visit": f"{steps}, drift-corrected" if plan.correct_drift else steps,
        "Step size": step_size_text(plan),
        "Proximal term": number(plan.proximal) if plan.proximal else "",
    }


def _outcome(plan: Plan) -> str:
    """Say what the models predict, in the words of the sites' files."""
    values, groups, formula = plan.classes.values, plan.classes.groups, plan.encoding.formula
    if len(values) > 2:
        text = f"one of {listed(values, 10)}"
    elif groups is None:
        text = f"{quoted(values[1])}, against {quoted(values[0])}"
    else:
        events = listed(groups[1]) if len(groups[1]) == 1 else f"one of {listed(groups[1])}"
        text = f"{events}, against any other value"
    return text if formula is None else f"{formula.outcome} is {text}"


def _weights(names: Sequence[Any], weights: Sequence[float] | None) -> str:
    pairs = zip(names, weights or (), strict=False)
    return ", ".join(f"{name}={number(weight)}" for name, weight in pairs)
