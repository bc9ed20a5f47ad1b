"""Compare the saved sizes of the models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
BASELINES = ["per_column", "boosted_trees"]
MAX_RATIO = 1.5  # of the default's size to the best baseline's


def read_rows(model: str) -> pd.DataFrame:
    """Read the output of one part, indexed by table and fault."""
    rows = json.loads((RESULTS_DIRECTORY / f"outside_{model}.json").read_text())
    return pd.DataFrame(rows).set_index(["table", "fault"])


def estimate_geometric_mean(ratios: pd.Series) -> list[float]:
    """Return the geometric mean, and its 95% interval over the cases."""
    logs = np.log(ratios)
    interval = student.interval(0.95, len(logs) - 1, logs.mean(), logs.sem())
    return np.exp([logs.mean(), *interval]).round(2).tolist()


def summarise_sizes() -> Iterator[dict[str, Any]]:
    """Yield the ratios, the sizes by fault, the blind spots and the quality of the explanations."""
    default = read_rows("default")
    sizes = pd.DataFrame(
        {model: read_rows(model)["size"] for model in ["default", "previous", *BASELINES]}
    )
    for name, part in (("all", sizes), ("held out", sizes[default["held_out"]])):
        ratios = {
            model: estimate_geometric_mean(part[model] / part["default"])
            for model in sizes.columns[1:]
        }
        yield {"part": name, "cases": len(part)} | ratios
    for fault, part in sizes.groupby("fault", sort=False):
        yield {"fault": fault} | np.exp(np.log(part).mean()).round(1).to_dict()
    for case, row in sizes[sizes["default"] > MAX_RATIO * sizes[BASELINES].min(axis=1)].iterrows():
        yield {"blind_spot": case} | row.to_dict()
    p_values, is_named, is_first = np.concatenate(default["explanations"].dropna().tolist()).T
    for level in (0.05, 0.01):
        is_detected = p_values <= level
        shares = {
            "named": is_named[is_detected].mean(),
            "ranked_first": is_first[is_detected].mean(),
        }
        yield {"level": level, "detections": int(is_detected.sum())} | {
            key: round(share, 3) for key, share in shares.items()
        }
