"""Plot the figure of the README: ``python experiments/plot_dimuon.py DIMUON_DIRECTORY``."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sparker.core.config import Settings
from sparker.data.dimuon import Dimuon
from sparker.inference.engine import Engine
from sparker.reporting.summary import format_significance

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "dimuon.png"
TOP_ROW_COUNT = 50
ALL_ROWS_COLOUR, TOP_ROWS_COLOUR = "#cbd5e1", "#c2410c"


def main(data_directory: str) -> None:
    """Test the di-muon benchmark, and plot the highest-scoring rows in pt and in the mass."""
    benchmark = Dimuon(data_directory, reference=100_000, background=20_000, anomaly="zprime300")
    benchmark.setup("predict")
    samples = benchmark.samples(seed=0)
    result = Engine(Settings(expected=benchmark.background)).run_test(samples)
    top_indices = np.argsort(-result.scores)[:TOP_ROW_COUNT]
    mass = result.untested_columns["mll"]
    significance = format_significance(result).partition(":")[0]

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    figure.suptitle(f"A stand-in Z′ hidden in di-muon events: {significance}")
    pt_axes, mass_axes = figure.subplots(1, 2)
    for indices, colour, label in (
        (slice(None), ALL_ROWS_COLOUR, f"all {result.n_inspected:,} rows"),
        (top_indices, TOP_ROWS_COLOUR, f"the {TOP_ROW_COUNT} highest scores"),
    ):
        pt_axes.plot(*samples.inspected[indices, :2].T, ".", color=colour, ms=4)
        mass_axes.hist(mass[indices], np.arange(60, 461, 10), color=colour, label=label, log=True)
    pt_axes.set(xlabel="pt1 (GeV)", ylabel="pt2 (GeV)", xlim=(0, 300), ylim=(0, 250))
    pt_axes.set_title("two of the five tested columns", size=10)
    mass_axes.set(xlabel="mass (GeV)", ylabel="rows")
    mass_axes.set_title("the mass, which the test never saw", size=10)
    mass_axes.legend(frameon=False)
    for axes in (pt_axes, mass_axes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(FIGURE_PATH, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
