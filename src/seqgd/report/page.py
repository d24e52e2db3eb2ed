"""report.html: a saved run on one page."""

from collections.abc import Iterator
from pathlib import Path

from seqgd.findings import Findings
from seqgd.measures.results import Results
from seqgd.outcome import Provenance
from seqgd.report import summary
from seqgd.report.answer import answer, applicable, coefficient_rows, reached, verdicts_lead
from seqgd.report.coefficients import coefficient_table
from seqgd.report.figures import figures_of
from seqgd.report.gallery import Figures, Gallery
from seqgd.report.html import Reword, render
from seqgd.report.repeat import recipe
from seqgd.store import folder as store
from seqgd.utils.tables import TextTable
from seqgd.utils.text import whole

_MOST_ROWS = 60


def write_report(
    folder: Path, reword: Reword = str, saved: tuple[Results, Provenance] | None = None
) -> Path:
    """Draw the run in `folder`, and return the page's path. What was just `saved` is not read."""
    store.require_run(folder)
    with store.writer(folder):  # Held while reading too, so the page is of the run beside it.
        run, provenance = saved or _load(folder)
        return store.save_report(folder, _page(run, provenance, folder, reword))


def figures(folder: Path) -> Figures:
    return figures_of(_load(folder)[0])


def _load(folder: Path) -> tuple[Results, Provenance]:
    outcome, provenance, findings = store.load(folder)
    return Results(outcome, findings or Findings.absent(outcome)), provenance


def _page(run: Results, provenance: Provenance, folder: Path, reword: Reword) -> bytes:
    findings, drawn, wanted = run.findings, figures_of(run), _figures_to_show(run)
    versions = ", ".join(" ".join(pair) for pair in provenance.versions.items())
    settings = [*summary.setup_rows(run, provenance), *_other_settings(run), ("Versions", versions)]
    rows, leads = coefficient_rows(run), verdicts_lead(run)
    return render(
        "run.html",
        reword,
        answer=answer(run),
        findings=findings,
        verdicts=applicable(run),
        verdicts_lead=leads,
        no_verdicts=summary.no_verdicts(run),
        coefficients=rows
        and coefficient_table(rows, _MOST_ROWS // (5 if leads else 1), run.outcome.plan.encoding),
        units=rows and summary.coefficients_note(run),
        forest=Gallery.of({"coefficients": drawn["coefficients"]}),
        tasks=summary.task_table(run, _MOST_ROWS),
        gallery=Gallery.of({name: drawn[name] for name in wanted}),
        results=TextTable(summary.result_rows(run)),
        analysis=applicable(run) and findings.analysis and findings.analysis._text().parts[1],
        settings=TextTable(settings),
        recipe=recipe(run, provenance, folder),
    )


def _figures_to_show(run: Results) -> list[str]:
    """The theory's own are for runs that it covers, and the pooled model has forgotten nothing."""
    if verdicts_lead(run):
        return [name for name in figures_of(run) if name != "coefficients"]
    if reached(run):
        return ["direction", "accuracy", "boundaries"]
    names = ["direction", "loss", "forgetting", "accuracy", "boundaries"]
    return [*names, "alignment", "path"] if applicable(run) else names


def _other_settings(run: Results) -> Iterator[tuple[str, str]]:
    plan, request = run.outcome.plan, run.outcome.request
    yield "Cycles", whole(request.cycles)
    if plan.order.kind in ("random", "shuffled") or plan.batch_size:
        yield "Seed", str(plan.order.seed)
    chosen = f" (`record={request.record!r}`)" if isinstance(request.record, str) else ""
    yield "Records", f"{len(run.outcome.records):,}{chosen}"
