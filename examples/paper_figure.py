"""Which margin does Sequential GD maximise, and which does Adam? A figure at a paper's width.

    python examples/paper_figure.py implicit-bias.pdf

It trains on three tasks of handwritten digits under each update rule. The first two panels show the
margin that the weights have reached, as a share of the greatest ℓ2 margin and of the greatest ℓ∞
margin; below zero, some row is still misclassified. The third panel shows the loss, with seqgd's
forecast for plain descent as a pale stroke.
"""

import sys

import matplotlib as mpl
from matplotlib.figure import Figure

import seqgd

VARIANTS = {
    "plain descent, η = 0.0005": {"step_size": 5e-4},
    "momentum, η = 0.0005": {"solver": "momentum", "step_size": 5e-4},
    "Adam, η = 0.005": {"solver": "adam", "step_size": 5e-3},
}
RATIOS = {
    "margin_ratio": r"$\ell_2$ margin ratio",
    "margin_ratio_linf": r"$\ell_\infty$ margin ratio",
}


def main(path, cycles=30_000):
    tasks = seqgd.datasets.digits()
    with mpl.rc_context({"font.size": 8, "lines.linewidth": 1.2}):
        figure = Figure(figsize=(5.5, 2.0), layout="constrained")
        *panels, last = figure.subplots(1, 3)
        for label, options in VARIANTS.items():
            run = seqgd.train(tasks, intercept=True, cycles=cycles, **options)
            history = run.history.filter(run.history["cycle"] >= 1)
            for ax, (column, name) in zip(panels, RATIOS.items(), strict=True):
                ax.plot(history["cycle"], history[column], label=label)
                ax.set(xscale="log", xlabel="cycles $J$", ylabel=name, ylim=(-1, 1))
            seqgd.plot.loss(run, ax=last, label=label, legend=False)
        for ax in panels:
            ax.axhline(0, color="grey", linewidth=0.5)
        handles = panels[0].get_legend_handles_labels()[0]
        figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
        seqgd.plot.save(figure, path)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "implicit-bias.pdf")
