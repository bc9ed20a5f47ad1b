"""Data-parallel execution of one test, through Lightning's DDP.

Every rank runs the same code, and long loops are sharded over the ranks. Outside
`launch_processes`, each function here runs locally as rank zero of a world of size 1.
"""

import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from sparker.core.errors import InputError

Item = TypeVar("Item")
Value = TypeVar("Value")

ITEMS_PER_SHARD = 100
"""The number of items that a rank processes between two all-gather calls."""
_fabric: Any = None


class _RankExit(BaseException):
    """Signals to all ranks that one has exited. `args[0]` is its exception, or None."""


def get_world_size() -> int:
    """Return the number of processes."""
    return _fabric.world_size if _fabric else 1


def is_rank_zero() -> bool:
    """Return whether this is rank zero, the only process that writes files and prints."""
    return not _fabric or _fabric.is_global_zero


def get_device() -> str | None:
    """Return the device assigned to this rank, or None outside a distributed run."""
    return str(_fabric.device) if _fabric else None


def broadcast_from_rank_zero(function: Callable[[], Value]) -> Value:
    """Call `function` on rank zero only, and return its value on every rank."""
    if not _fabric:
        return function()
    return _gather_objects(function() if is_rank_zero() else None)[0]


def map_over_processes(
    function: Callable[[Iterable[Item]], Iterable[Value]], items: Iterable[Item]
) -> Iterator[Value]:
    """Shard `items` round-robin over the ranks, and yield all values in order on every rank.

    `function` maps an iterable of items to one value per item.
    """
    if not _fabric:
        yield from function(items)
        return
    items, world_size = iter(items), get_world_size()
    batch_size = ITEMS_PER_SHARD * world_size
    while True:
        shard = list(islice(items, _fabric.global_rank, batch_size, world_size))
        values_by_rank = _gather_objects(list(function(shard)))
        value_count = sum(map(len, values_by_rank))
        for index in range(value_count):
            yield values_by_rank[index % world_size][index // world_size]
        if value_count != batch_size:
            return


def launch_processes(
    function: Callable[[], None], accelerator: str, devices: int, nodes: int
) -> None:
    """Run `function` in `devices` processes on each of `nodes` nodes.

    The processes are spawned here unless a launcher such as srun or torchrun started them.
    """
    from lightning_fabric import Fabric
    from torch.multiprocessing import ProcessExitedException

    from sparker.core.cluster import select_cluster_environment

    environment = select_cluster_environment(devices, nodes)
    strategy = "ddp" if environment.creates_processes_externally else "ddp_spawn"
    if strategy == "ddp_spawn":
        # The worker process of a sweep has set a different start method.
        multiprocessing.set_start_method("spawn", force=True)
    fabric: Any = Fabric(
        accelerator=accelerator,
        strategy=strategy,
        devices=devices,
        num_nodes=nodes,
        plugins=environment,
    )
    try:
        error = fabric.launch(partial(_run_rank, function))
    except ProcessExitedException as exit_error:
        raise InputError(
            f"A {exit_error}, possibly for lack of memory. Reduce trainer.devices={devices}."
        ) from None
    if error:
        raise error


def _run_rank(function: Callable[[], None], fabric: Any) -> Exception | None:
    """Run `function`, and return the exception of any rank.

    The exit of this rank, with or without an exception, ends the others at their next all-gather.
    """
    import torch.distributed

    global _fabric
    _fabric = fabric
    error, is_finished = None, False
    try:
        try:
            function()
        except Exception as local_error:
            local_error.add_note(traceback.format_exc())
            error = local_error
        is_finished = True
        _gather_objects(_RankExit(error))
    except _RankExit as rank_exit:
        error = rank_exit.args[0]
        if is_rank_zero() and not (error or is_finished):
            error = InputError(
                f"One of {get_world_size()} ranks finished while rank 0 was waiting for its data. "
                "Give every rank the same input files and config keys."
            )
    finally:
        _fabric = None
        sys.stdout.flush()
        torch.distributed.destroy_process_group()
    return error


def _gather_objects(value: Any) -> list[Any]:
    """Return the `value` of every rank. Raise a gathered `_RankExit`, preferring a failed one."""
    import torch.distributed

    values: list[Any] = [None] * get_world_size()
    torch.distributed.all_gather_object(values, value)
    if exits := [gathered for gathered in values if isinstance(gathered, _RankExit)]:
        raise max(exits, key=lambda rank_exit: rank_exit.args[0] is not None)
    return values
