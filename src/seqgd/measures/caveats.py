"""A solver's diagnosis in words: what a user must know of a model that is not the pooled one."""

from collections.abc import Iterator

from seqgd.engine.plan import Plan
from seqgd.engine.solvers.diagnosis import Diagnosis, Status
from seqgd.utils.text import counted, quoted

_UNFINISHED = "Newton's method has not converged, so this is not yet the pooled model."


def caveats(plan: Plan, diagnosis: Diagnosis) -> list[str]:
    """Return the warnings for a model that is left in this state."""
    match diagnosis.status:
        case Status.APPROXIMATE:
            return [_on_the_kronecker_form(diagnosis)]
        case Status.SEPARATED:
            return [_on_separation(plan)]
        case Status.UNFINISHED:
            return _on_an_unfinished_run(plan, diagnosis)
    return list(_on_replay(diagnosis))


def _on_replay(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.needless_cycles:
        yield (
            "`solver='gaussian-replay'` never stops early, and one to three `cycles` are usually "
            "enough."
        )
    if diagnosis.state_over_rows is not None and diagnosis.state_over_rows > 1:
        yield (
            f"Gaussian replay keeps {diagnosis.state_over_rows:,.1f} times as many numbers as the "
            "rows so far hold. Use fewer and larger tasks, or keep the rows and train on them all."
        )
    if diagnosis.revealing_blocks:
        yield (
            f"In {counted(diagnosis.revealing_blocks, 'case')}, a task has only one or two rows of "
            "a class. What Gaussian replay keeps of so few rows gives their values away, so guard "
            "the model as you would the rows."
        )


def _on_the_kronecker_form(diagnosis: Diagnosis) -> str:
    from seqgd.engine.solvers.newton.expansion import MAX_EXACT_WEIGHTS

    return (
        f"Past {MAX_EXACT_WEIGHTS:,} weights `solver='newton'` keeps Hessians in an approximate "
        "Kronecker form, which has no error bound or standard errors, and does not stop early."
    )


def _on_separation(plan: Plan) -> str:
    cause = "The data are separated: some rows can be classified with ever more certainty, so"
    if plan.l2 > 0:
        return (
            f"{cause} no minimizer could be found. Either a class has no rows that count, or `l2` "
            "is too small for these features."
        )
    return (
        f"{cause} the loss has no minimizer, and the size of the coefficients means nothing. Add a "
        "penalty, such as `l2=1`."
    )


def _on_an_unfinished_run(plan: Plan, diagnosis: Diagnosis) -> list[str]:
    if diagnosis.error_bound is not None:
        if plan.tol == 0:  # The user asked for every stage, and for no verdict.
            return []
        return [
            f"{_UNFINISHED} Its coefficients are within {diagnosis.error_bound:.2g} standard "
            f"errors of the pooled ones, and `tol` is {plan.tol:g}."
        ]
    if diagnosis.overdue_task is not None:
        name = quoted(plan.tasks[diagnosis.overdue_task])
        remedy = f"The `order` must return to every task, and task {name} is overdue."
    else:
        remedy = "It needs more stages on every task."
        if diagnosis.slow and plan.l2 == 0:
            remedy += " If more do not help, the data are separated: add a penalty, such as `l2=1`."
    return [f"{_UNFINISHED} {remedy}"]
