"""The memory limit of the process, used to reject an oversized sample before it is read."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from sparker.core.errors import InputError, summarise_error

MIN_MEMORY_FACTOR = 4
"""The peak memory of a test is at least this multiple of the size of its samples."""
ALLOCATION_PATTERN = re.compile(
    "can(no|')t allocate memory|out of memory|bad_alloc|failed to map segment", re.IGNORECASE
)
"""The messages with which torch, the dynamic loader and the kernel report a failed allocation."""
PROCESS_DIRECTORY = Path("/proc/self")
CGROUP_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}
"""The file with the memory limit, by file system type."""


@cache
def get_memory_limit() -> float:
    """Return the minimum, in bytes, of physical memory, the cgroup limits and ``ulimit -v``."""
    if os.name != "posix":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    limits += read_cgroup_limits(PROCESS_DIRECTORY)
    return min((limit for limit in limits if limit > 0), default=math.inf)


def read_cgroup_limits(process_directory: Path) -> list[int]:
    """Return the memory limits, in bytes, of the process's cgroups and all their ancestors."""
    limits = []
    with suppress(OSError, ValueError):  # no procfs, as on macOS
        for path in _list_limit_files(process_directory):
            with suppress(OSError, ValueError):  # no memory controller, or the value "max"
                limits.append(int(path.read_text()))
    return limits


def _list_limit_files(process_directory: Path) -> Iterator[Path]:
    """Yield the limit file of each cgroup from the process's own up to the mount point."""
    cgroups = _read_memory_cgroups(process_directory / "cgroup")
    for line in (process_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system = file_system_fields.partition(" ")[0]
        if file_system not in cgroups:
            continue
        # A container may mount a subtree of the hierarchy, whose path is `root`.
        root, mount_point = mount_fields.split()[3:5]
        cgroup = cgroups[file_system]
        relative = cgroup.relative_to(root) if cgroup.is_relative_to(root) else PurePosixPath()
        for directory in (relative, *relative.parents):
            yield Path(mount_point, directory, CGROUP_LIMIT_FILES[file_system])


def _read_memory_cgroups(path: Path) -> dict[str, PurePosixPath]:
    """Map each file system type to the process's memory cgroup in that hierarchy."""
    cgroups = {}
    for line in path.read_text().splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if not controllers:
            cgroups["cgroup2"] = PurePosixPath(cgroup)
        elif "memory" in controllers.split(","):
            cgroups["cgroup"] = PurePosixPath(cgroup)
    return cgroups


def check_memory(description: str, byte_count: int) -> None:
    """Raise InputError if a test of a sample of `byte_count` bytes exceeds the memory limit."""
    required_bytes, limit = MIN_MEMORY_FACTOR * byte_count, get_memory_limit()
    if required_bytes > limit:
        raise InputError(
            f"{description}. A test of it needs at least {required_bytes / 2**30:.3g} GiB of "
            f"memory, and the limit is {limit / 2**30:.3g} GiB. Test a random subset of it."
        )


@contextmanager
def convert_allocation_errors() -> Iterator[None]:
    """Report a failed allocation like input that `check_memory` rejects.

    That check is a lower bound, and libraries use part of an address-space limit themselves.
    """
    try:
        yield
    except (MemoryError, RuntimeError, OSError, ImportError) as error:
        if not (isinstance(error, MemoryError) or ALLOCATION_PATTERN.search(str(error))):
            raise
        raise InputError(
            f"The test ran out of memory ({summarise_error(error)}). Raise the memory limit, test "
            "a random subset of the rows, or exclude columns that have many categories."
        ) from None
