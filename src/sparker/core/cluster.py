"""Selection of the Lightning cluster environment, checked against the trainer settings."""

import os

from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from sparker.core.errors import InputError

MAX_NORMAL_STEP_ID = 0xFFFFFFF0
"""SLURM gives step IDs above this value to batch scripts and to the shell of salloc."""


def select_cluster_environment(devices: int, nodes: int) -> ClusterEnvironment:
    """Return the environment for `devices` processes on each of `nodes` nodes.

    Raises:
        InputError: The launcher started other processes than `devices` and `nodes` request.
    """
    if TorchElasticEnvironment.detect():
        _validate_process_count("torchrun", int(os.environ["WORLD_SIZE"]), devices, nodes)
        return TorchElasticEnvironment()
    if _count_srun_tasks() > 1:
        _validate_srun_layout(devices, nodes)
        # Lightning requires this variable, which SLURM sets only for --ntasks-per-node.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(devices)
        return SLURMEnvironment()
    for environment_type in (LSFEnvironment, MPIEnvironment):
        if environment_type.detect():
            return environment_type()
    if nodes > 1 and "MASTER_ADDR" not in os.environ:
        raise InputError(
            f"trainer.num_nodes={nodes} needs processes on every node. Use srun --nodes={nodes} "
            f"--ntasks-per-node={devices} or torchrun, or set MASTER_ADDR and NODE_RANK."
        )
    return LightningEnvironment()


def _count_srun_tasks() -> int:
    """Return the number of copies of this command that srun started, or 0 outside srun.

    SLURM_NTASKS alone is not sufficient: it is also set in a batch script and in an interactive
    shell, where the command runs once.
    """
    step_id = os.environ.get("SLURM_STEP_ID")
    is_shell = "SLURM_PTY_PORT" in os.environ and SLURMEnvironment.job_name() == "bash"
    if step_id is None or int(step_id) > MAX_NORMAL_STEP_ID or is_shell:
        return 0
    return int(os.environ.get("SLURM_NTASKS", 1))


def _validate_srun_layout(devices: int, nodes: int) -> None:
    _validate_process_count("srun", _count_srun_tasks(), devices, nodes)
    node_count = int(os.environ.get("SLURM_NNODES", nodes))
    expected_layout = f"{devices}(x{nodes})" if nodes > 1 else str(devices)
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", expected_layout)
    if (node_count, layout) != (nodes, expected_layout):
        raise InputError(
            f"srun started {layout} tasks per node on {node_count} node(s), but trainer.devices="
            f"{devices} and trainer.num_nodes={nodes}. "
            f"Use srun --nodes={nodes} --ntasks-per-node={devices}."
        )


def _validate_process_count(launcher: str, process_count: int, devices: int, nodes: int) -> None:
    if process_count != devices * nodes:
        raise InputError(
            f"{launcher} started {process_count} process(es), but trainer.devices={devices} and "
            f"trainer.num_nodes={nodes} need {devices * nodes}. Start one for each device."
        )
