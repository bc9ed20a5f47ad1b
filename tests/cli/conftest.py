import sys
from unittest.mock import patch

import pytest
from hydra.core.config_store import ConfigStore

from sparker.cli.config import register_schemas
from sparker.models.registry import REGISTRY

PLUGIN_SOURCE = """
from dataclasses import dataclass

import numpy as np

import sparker


@dataclass
class MomentConfig(sparker.StatisticConfig):
    name: str = "moment"
    order: int = 1


@sparker.register_statistic(MomentConfig)
class Moment(sparker.Statistic):
    def compute_values(self, labels_NT):
        values_ND = self.rows**self.config.order
        return np.abs(labels_NT.T @ (values_ND - values_ND.mean(0)))
"""


@pytest.fixture
def plugin_path(tmp_path):
    """Write the module my_statistic, which registers model=moment, and unregister it afterwards."""
    path = tmp_path / "my_statistic.py"
    path.write_text(PLUGIN_SOURCE)
    register_schemas()
    with patch.dict(REGISTRY), patch.dict(ConfigStore.instance().repo["model"]):
        yield path
    for name in [name for name in sys.modules if name.partition(".")[0] == "my_statistic"]:
        del sys.modules[name]
