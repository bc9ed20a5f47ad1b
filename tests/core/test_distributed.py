"""A test in two processes gives the same result as in one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparker

ENCODER_SOURCE = """
import os, torch

class RowCounter(torch.nn.Module):
    def forward(self, batch):
        with open(f"rows_{os.getpid()}", "a") as file:
            file.write("." * len(batch))
        return batch.tanh()
"""


@pytest.fixture
def overrides(cluster_samples, rng, tmp_path):
    """Write a weak signal: p is above its minimum, but needs more than the pilot toys."""
    reference, inspected = cluster_samples[0], cluster_samples[1][:424]
    for name, rows in {"a": reference[:600], "b": inspected, "pool": reference[300:]}.items():
        np.save(tmp_path / f"{name}.npy", (rows - reference.mean(0)) / reference.std(0))
    return "reference=a.npy", "inspected=b.npy", "logger=none"


def assert_equal_results(first_directory, second_directory):
    first, second = sparker.load(first_directory), sparker.load(second_directory)
    assert (first.p_value, first.toys) == (second.p_value, second.toys)
    np.testing.assert_allclose(first.statistics, second.statistics, atol=1e-3)
    np.testing.assert_allclose(first.scores, second.scores, atol=1e-5)


def test_ddp_two_devices_shard_toys_and_embedding(run_cli, overrides, monkeypatch):
    # Under `srun -n 1`, the command itself must start the second process.
    for name, value in {"NTASKS": "1", "STEP_ID": "0", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    Path("row_counter.py").write_text(ENCODER_SOURCE)
    overrides = (
        *overrides,
        "encoder._target_=row_counter.RowCounter",
        "toys=2999",
        "embedding.batch_size=16",
    )
    run_cli(*overrides, "trainer=ddp", "output=two")
    row_counts = [path.stat().st_size for path in Path().glob("rows_*")]
    assert len(row_counts) == 2
    assert all(480 < row_count < 540 for row_count in row_counts)
    for path in Path(".cache").rglob("*.sqlite"):
        path.unlink()
    run_cli(*overrides, "output=one")
    assert_equal_results("one", "two")
    assert sparker.load("two").toys > 999
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*overrides, "trainer=ddp", "output=two")


def test_ddp_two_nodes_shard_resampled_toys_and_only_rank_zero_writes(run_cli, overrides):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    overrides = *overrides, "pool=pool.npy", "toys=19"
    nodes = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "sparker",
                *overrides,
                "trainer.num_nodes=2",
                f"output=node_{rank}",
            ],
            env=os.environ | address | {"NODE_RANK": str(rank), "LOCAL_RANK": "0"},
        )
        for rank in range(2)
    ]
    try:
        assert [node.wait(120) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    run_cli(*overrides, "output=one")
    assert_equal_results("one", "node_0")
    assert not Path("node_1").exists()


def test_ddp_power_task_exits_with_sweep_hint(run_cli):
    with pytest.raises(SystemExit, match="as a sweep"):
        run_cli("experiment=exponential", "task=power", "trainer=ddp")
