"""The memory and cores of a job or a container, on mock trees of control groups."""

import os

import pytest

from jaxobc.base import memory
from jaxobc.base.memory import host_memory, usable_cores

GIB, NO_LIMIT = 2**30, 9223372036854771712
V2 = [("/", "", "cgroup2", "rw,nsdelegate")]


def v1(root):
    return [(root, names, "cgroup", f"rw,{names}") for names in ("cpuset", "cpu,cpuacct", "memory")]


# The process's groups, the mounts, the files, and the memory and cores that they leave of 64 GiB and 16.
TREES = {
    "no control groups": ("", [], {}, 64, 16),
    "no limits": ("0::/a", V2, {"a/memory.max": "max", "a/cpu.max": "max 100000"}, 64, 16),
    "limits above the machine's": ("0::/", V2, {"memory.max": 99 * GIB, "cpu.max": "9900000 100000"}, 64, 16),
    "container, version 2": ("0::/", V2, {"memory.max": 2 * GIB, "cpu.max": "50000 100000"}, 2, 1),
    "job, version 2": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "slurm/cpu.max": "125000 50000",
            "slurm/job_7/memory.max": 4 * GIB,
            "slurm/job_7/step_0/memory.max": 8 * GIB,
            "slurm/job_7/step_0/cpu.max": "800000 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/memory.stat": "anon 4096\nfile 0",
            "slurm/job_8/memory.max": GIB,
        },
        4,
        3,
    ),
    "job, version 1 beside an empty version 2": (
        "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/a:b/c\n3:cpuset:/other\n1:name=systemd:/other\n0::/",
        [*v1("/"), ("/", "unified", "cgroup2", "rw")],
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/slurm/job_7/memory.limit_in_bytes": 3 * GIB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            "memory/other/memory.limit_in_bytes": GIB,
            "cpu,cpuacct/a:b/cpu.cfs_quota_us": 400000,
            "cpu,cpuacct/a:b/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/a:b/c/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/a:b/c/cpu.cfs_period_us": 100000,
        },
        3,
        4,
    ),
    "container, version 1, in a pod that it cannot see": (
        "5:memory:/pod/abc\n4:cpu,cpuacct:/pod/abc",
        [*v1("/pod/abc"), ("/elsewhere", "other", "cgroup", "rw,memory")],
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {5 * GIB}\nhierarchical_memsw_limit {NO_LIMIT}",
            "other/memory.limit_in_bytes": GIB,
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
        5,
        2,
    ),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 GiB, and 16 cores of affinity, under a tree whose path has a space, which the kernel escapes."""

    def build(groups, mounts, files):
        top, lines = tmp_path / "control groups", ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            mount = str(top / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {mount} rw,nosuid shared:4 - {kind} {kind} {options}")
        for name, contents in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{contents}\n")
        if groups:
            (tmp_path / "cgroup").write_text(f"{groups}\n")
            (tmp_path / "mountinfo").write_text("\n".join(lines) + "\n")

    sizes, sysconf = {"SC_PHYS_PAGES": 64 * GIB // 4096, "SC_PAGE_SIZE": 4096}, os.sysconf
    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sysconf", lambda name: sizes.get(name) or sysconf(name))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    return build


@pytest.mark.parametrize("name", TREES)
def test_the_least_limit_on_the_way_to_the_root_holds(name, machine):
    *tree, memory, cores = TREES[name]
    machine(*tree)
    assert (host_memory.__wrapped__(), usable_cores()) == (memory * GIB, cores)
