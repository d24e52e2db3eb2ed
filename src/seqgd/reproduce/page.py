"""This module runs the sections in order, and writes their page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from seqgd.report import style
from seqgd.report.html import render
from seqgd.reproduce import cyclic, examples, horizons, seeds
from seqgd.reproduce.results import Reproduction, Section
from seqgd.store import folder as store
from seqgd.store.files import write_atomically
from seqgd.training.trainer import Monitor
from seqgd.utils.threads import serial_blas


def experiments() -> list[Callable[[], Section]]:
    """Return a function for each section. Nothing is trained until one is called."""
    crossing, digits = examples.crossing(), examples.digits()
    splits = examples.opposed(), examples.aligned()
    return [
        partial(
            cyclic.convergence, "Cyclic order reaches the joint max-margin direction", crossing
        ),
        partial(cyclic.loss_rate, "The loss rate", crossing),
        partial(cyclic.forgetting_by_split, "Forgetting and alignment", *splits),
        partial(seeds.random_order, "Random order", crossing),
        partial(horizons.non_separable, "Non-separable tasks"),
        partial(cyclic.convergence, "Handwritten digits: the limits", digits),
        partial(cyclic.loss_rate, "Handwritten digits: the loss rate", digits),
        partial(cyclic.forgetting, "Handwritten digits: forgetting", digits),
        partial(seeds.mean_path, "Handwritten digits: random order", digits),
    ]


def write_reproduction(folder: Path, overwrite: bool, monitor: Monitor) -> Reproduction:
    """Run every experiment, and write the page whether or not the checks pass."""
    store.require_vacant(folder, overwrite)
    with store.writer(folder), style.defaults(), serial_blas():
        planned, sections = experiments(), list[Section]()
        for experiment in planned:
            monitor(len(sections), len(planned))
            sections.append(experiment())
        result = Reproduction(sections, folder / store.REPORT)
        write_atomically(result.page, render("reproduction.html", result=result))
    return result
