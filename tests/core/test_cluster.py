"""SLURM and torchrun, simulated by their environment variables."""

import os
import socket
import subprocess
import sys

import pytest

from sparker import InputError
from sparker.core.cluster import select_cluster_environment

BATCH_SCRIPT = {
    "SLURM_JOB_ID": "71",
    "SLURM_JOB_NAME": "job",
    "SLURM_NTASKS": "2",
    "SLURM_NNODES": "1",
    "SLURM_NODEID": "0",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}
TWO_TASKS = BATCH_SCRIPT | {"SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "2"}
ONE_TASK = TWO_TASKS | {"SLURM_NTASKS": "1", "SLURM_STEP_TASKS_PER_NODE": "1"}
TWO_NODES = TWO_TASKS | {
    "SLURM_NTASKS": "4",
    "SLURM_NNODES": "2",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2)",
}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2"}
LAUNCH_SCRIPT = """
from sparker.core import distributed

def print_process_count():
    process_count = distributed.broadcast_from_rank_zero(distributed.get_world_size)
    if distributed.is_rank_zero():
        print(process_count)

if __name__ == "__main__":
    distributed.launch_processes(print_process_count, "cpu", 2, 1)
"""


@pytest.mark.parametrize(
    ("variables", "nodes", "expected"),
    [
        (ONE_TASK, 1, "LightningEnvironment"),
        (BATCH_SCRIPT, 1, "LightningEnvironment"),
        (TWO_TASKS | {"SLURM_STEP_ID": "4294967290"}, 1, "LightningEnvironment"),
        (TWO_TASKS | {"SLURM_JOB_NAME": "bash", "SLURM_PTY_PORT": "1"}, 1, "LightningEnvironment"),
        (TWO_TASKS, 1, "SLURMEnvironment"),
        (TWO_NODES, 2, "SLURMEnvironment"),
        (ONE_TASK | TORCHRUN, 1, "TorchElasticEnvironment"),
    ],
)
def test_select_cluster_environment_valid_layout_is_accepted(
    monkeypatch, variables, nodes, expected
):
    monkeypatch.setattr(os, "environ", dict(variables))
    environment = select_cluster_environment(2, nodes)
    environment.validate_settings(2, nodes)
    assert type(environment).__name__ == expected


@pytest.mark.parametrize(
    ("variables", "devices", "nodes", "message"),
    [
        (TWO_TASKS, 4, 1, "srun started 2 .* need 4"),
        (TWO_NODES, 4, 1, "--nodes=1 --ntasks-per-node=4"),
        (TWO_NODES | {"SLURM_STEP_TASKS_PER_NODE": "3,1"}, 2, 2, "3,1 tasks per node"),
        (BATCH_SCRIPT, 1, 2, "Use srun --nodes=2"),
        (TORCHRUN, 4, 1, "torchrun started 2 .* need 4"),
    ],
)
def test_select_cluster_environment_mismatched_layout_raises_input_error(
    monkeypatch, variables, devices, nodes, message
):
    monkeypatch.setattr(os, "environ", dict(variables))
    with pytest.raises(InputError, match=message):
        select_cluster_environment(devices, nodes)


def test_launch_processes_two_srun_tasks_form_one_process_group(tmp_path):
    (script := tmp_path / "launch.py").write_text(LAUNCH_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    tasks = [
        subprocess.Popen(
            [sys.executable, script],
            env=os.environ | TWO_TASKS | address | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in ("0", "1")
    ]
    try:
        outputs = [task.communicate(timeout=120)[0] for task in tasks]
    finally:
        for task in tasks:
            task.kill()
    assert [task.returncode for task in tasks] == [0, 0]
    assert outputs[0].splitlines()[-1] == "2"
