import numpy as np
import pandas as pd
import pytest
import torch

import sparker
from sparker.core import memory_limits

V1_MOUNT = "40 36 0:36 {root} {mount_point} rw shared:9 - cgroup cgroup rw,memory"
V2_MOUNT = "46 36 0:42 {root} {mount_point} rw - cgroup2 cgroup2 rw"
HIERARCHIES = {
    "v1": (V1_MOUNT, "4:memory:{}\n1:cpu,cpuacct:/other\n0::/\n", "memory.limit_in_bytes"),
    "v2": (V2_MOUNT, "0::{}\n", "memory.max"),
}


@pytest.mark.parametrize("version", HIERARCHIES)
@pytest.mark.parametrize(
    ("root", "cgroup", "limits"),
    [
        ("/", "/job/step", {"job/step": 1000, "job": 2000, "other": 10}),
        ("/", "/job/step", {"job/step": "max", "job": 1000}),
        ("/docker/abc", "/docker/abc/job", {"job": 1000, ".": 2000}),
        ("/docker/abc", "/", {".": 1000}),
    ],
    ids=["leaf limit", "ancestor's limit", "mounted subtree", "cgroup outside mount"],
)
def test_get_memory_limit_nested_cgroup_returns_smallest_limit(
    tmp_path, monkeypatch, version, root, cgroup, limits
):
    mount, membership, file_name = HIERARCHIES[version]
    mount_point = tmp_path / "mount"
    (tmp_path / "mountinfo").write_text(mount.format(root=root, mount_point=mount_point))
    (tmp_path / "cgroup").write_text(membership.format(cgroup))
    for directory, limit in limits.items():
        (mount_point / directory).mkdir(parents=True, exist_ok=True)
        (mount_point / directory / file_name).write_text(f"{limit}\n")
    monkeypatch.setattr(memory_limits, "PROCESS_DIRECTORY", tmp_path)
    assert memory_limits.get_memory_limit.__wrapped__() == 1000


def test_read_cgroup_limits_without_procfs_returns_empty_list(tmp_path):
    assert memory_limits.read_cgroup_limits(tmp_path) == []


def test_detect_categories_too_large_once_encoded_raises(rng, monkeypatch):
    monkeypatch.setattr(memory_limits, "get_memory_limit", lambda: 4e6)
    frame = pd.DataFrame(rng.integers(0, 60, (2000, 4)).astype(str)).add_prefix("code").radd("v")
    with pytest.raises(sparker.InputError, match="2,000 rows and, once encoded, 240 columns"):
        sparker.detect(frame[:1000], frame[1000:])


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_convert_allocation_errors_failed_allocation_raises_input_error(allocate):
    with pytest.raises(sparker.InputError, match="out of memory"):
        memory_limits.convert_allocation_errors()(allocate)(2**58)
