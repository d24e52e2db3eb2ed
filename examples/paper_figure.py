"""Which margin does Sequential GD maximise, and which does Adam? A figure at a paper's width.

    python examples/paper_figure.py implicit-bias.pdf

It trains on three tasks of handwritten digits under each update rule, and draws the margin that the
weights have reached, as a share of the greatest ℓ2 margin and of the greatest ℓ∞ margin. Adam
lowers the loss in far fewer cycles, so the rules are compared at equal loss, and plain descent is
fast-forwarded to get there.
"""

import sys

import matplotlib as mpl
import polars as pl
from matplotlib.figure import Figure

import seqgd

VARIANTS = {
    "plain descent": {"cycles": 1e13, "fast_forward": True},
    "Adam": {"solver": "adam", "step_size": 0.005},
}
RATIOS = {
    "margin_ratio": r"share of the $\ell_2$ margin",
    "margin_ratio_linf": r"share of the $\ell_\infty$ margin",
}


def main(path, cycles=30_000):
    tasks = seqgd.datasets.digits()
    with mpl.rc_context({"font.size": 8, "lines.linewidth": 1.2}):
        figure = Figure(figsize=(5.5, 2.2), layout="constrained")
        panels = figure.subplots(1, 2)
        for label, options in VARIANTS.items():
            run = seqgd.train(tasks, intercept=True, **{"cycles": cycles, **options})
            fitted = run.history.filter(pl.col("min_margin") > 0)
            for ax, column in zip(panels, RATIOS, strict=True):
                ax.plot(fitted["loss"], fitted[column], label=label)
        for ax, name in zip(panels, RATIOS.values(), strict=True):
            ax.set(xscale="log", xlabel="loss $L$", ylabel=name, ylim=(0, 1))
            ax.invert_xaxis()
        panels[0].legend(loc="lower right", frameon=False)
        seqgd.plot.save(figure, path)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "implicit-bias.pdf")
