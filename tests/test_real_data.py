"""End-to-end tests on CMS collisions, and on the di-muon simulation with surrogate Z' events."""

import numpy as np
import pandas as pd

import sparker

CLUSTER = {"pt1": (38, 0.5), "pt2": (44, 0.5), "eta1": (0.6, 0.04), "eta2": (-0.4, 0.04)}
"""The mean and the standard deviation of the injected events in each column."""
SIGNAL_COUNT = 60


def test_command_cms_events_detect_only_the_injected_cluster(run_cli, dimuon_root, rng):
    events = pd.read_csv(dimuon_root / "Zmumu_Run2011A_masses.csv").sample(frac=1, random_state=1)
    reference, background = events[::2], events[1::2]
    signal = background[:SIGNAL_COUNT].assign(
        **{name: rng.normal(mean, width, SIGNAL_COUNT) for name, (mean, width) in CLUSTER.items()}
    )
    reference.to_csv("reference.csv", index=False)
    background.to_csv("background.csv", index=False)
    pd.concat([signal, background]).to_csv("injected.csv", index=False)
    arguments = "reference=reference.csv", "columns=[pt1,pt2,eta1,eta2]"

    assert run_cli(*arguments, "inspected=background.csv").startswith("No discovery")

    run_cli(*arguments, "inspected=injected.csv", "output=out")
    result = sparker.load("out")
    top_rows = pd.read_csv("out/scores.csv").nlargest(SIGNAL_COUNT, "score")["row"]
    means, widths = np.array(list(CLUSTER.values())).T
    assert result.p_value <= 0.01
    assert (top_rows < SIGNAL_COUNT).mean() >= 0.9
    assert (np.abs(result.components[0].centre - means) < widths).all()


def test_command_z_prime_top_scores_peak_in_the_untested_mass(run_cli, dimuon_root):
    run_cli("experiment=dimuon", f"data.root={dimuon_root}", "output=out")
    result = sparker.load("out")
    top_masses = pd.read_csv("out/scores.csv").nlargest(30, "score")["mll"]
    assert result.p_value <= 0.01
    assert "mll" not in result.columns
    assert top_masses.between(270, 330).mean() > 0.7
