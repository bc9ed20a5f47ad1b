"""Power on real tables and on benchmarks from the literature.

``python experiments/outside PART...`` prints each part's rows and saves them in results/. The parts
are the keys of PARTS. SPARKER_DATA names the directory of the data sets. For the part "previous",
put the source of release 0.3.0 on PYTHONPATH.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sizes import measure_sizes

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"


def run_function(module_name: str, function_name: str) -> Iterator[dict[str, Any]]:
    """Import a module only when it is needed, because it may not work with another release."""
    return getattr(import_module(module_name), function_name)()


PARTS: dict[str, Callable[[], Iterator[dict[str, Any]]]] = {
    "default": partial(measure_sizes, "default"),
    "previous": partial(measure_sizes, "default"),
    "per_column": partial(measure_sizes, "per_column"),
    "boosted_trees": partial(measure_sizes, "boosted_trees"),
    "summary": partial(run_function, "summary", "summarise_sizes"),
    "benchmarks": partial(run_function, "benchmarks", "measure_power"),
    "seeds": partial(run_function, "benchmarks", "measure_seed_variance"),
    "ablation": partial(run_function, "ablation", "measure_ablation"),
}

if __name__ == "__main__":
    for part in sys.argv[1:]:
        lines = []
        for row in PARTS[part]():
            lines.append(json.dumps(row))
            print(lines[-1], flush=True)
        (RESULTS_DIRECTORY / f"outside_{part}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
