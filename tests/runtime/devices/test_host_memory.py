"""Free host memory, with file trees in the layouts of control groups."""

import pytest

from hpcembed import InputError
from hpcembed.runtime.devices import host_memory
from hpcembed.runtime.devices.host_memory import guard_host_memory, read_free_host_memory

KIB = 1024
NODE_FREE_KIB = 9000
V2_JOB = "system.slice/slurmstepd.scope/job_7"
V2_TASK = f"{V2_JOB}/step_0/user/task_0"
V1_JOB = "slurm/uid_1/job_7"
V1_TASK = f"{V1_JOB}/step_0/task_0"


@pytest.fixture
def measure_free_kib(tmp_path, monkeypatch):
    """Return a function that builds a tree and returns the free memory. All sizes are in KiB."""
    monkeypatch.setattr(host_memory, "_PROC_DIRECTORY", tmp_path)
    (tmp_path / "self").mkdir()

    def build_tree_and_measure(version, group, files_by_group, mount_root="/", swap_kib=0):
        (tmp_path / "meminfo").write_text(
            f"MemFree:  5 kB\nMemAvailable:  {NODE_FREE_KIB} kB\nSwapFree:  {swap_kib} kB\n"
        )
        hierarchy = "4:memory,hugetlb" if version == 1 else "0:"
        (tmp_path / "self/cgroup").write_text(f"5:cpu:/other\n{hierarchy}:/{group}\n")
        file_system = "cgroup cgroup rw,memory,hugetlb" if version == 1 else "cgroup2 none rw"
        (tmp_path / "self/mountinfo").write_text(
            f"1 0 0:9 {mount_root} {tmp_path}/mount\\040point rw shared:4 - {file_system}\n"
        )
        for name, files in files_by_group.items():
            directory = tmp_path / "mount point" / name
            directory.mkdir(parents=True, exist_ok=True)
            for suffix, value in ({"stat": {}} | files).items():
                (directory / f"memory.{suffix}").write_text(format_value(value))
        return read_free_host_memory() / KIB

    return build_tree_and_measure


def format_value(value):
    if isinstance(value, dict):
        return "".join(f"{name} {KIB * size}\n" for name, size in value.items())
    return f"{value if isinstance(value, str) else KIB * value}\n"


def test_v2_counts_page_cache_as_free_but_not_shared_or_locked_memory(measure_free_kib):
    counters = {"file": 700, "shmem": 250, "unevictable": 50, "slab_reclaimable": 20}
    counters |= {"active_file": 100, "inactive_file": 300}
    groups = {V2_JOB: {"max": 1000, "current": 900, "stat": counters}, V2_TASK: {"max": "max"}}
    assert measure_free_kib(2, V2_TASK, groups) == 520


def test_v1_counts_page_cache_as_free_but_not_shared_or_locked_memory(measure_free_kib):
    counters = {"hierarchical_memory_limit": 1000, "total_cache": 700, "active_file": 1}
    counters |= {"total_active_file": 100, "total_inactive_file": 300}
    assert measure_free_kib(1, V1_TASK, {V1_JOB: {"usage_in_bytes": 900, "stat": counters}}) == 500


def test_v1_counts_dentry_and_inode_caches_as_free(measure_free_kib):
    files = {"usage_in_bytes": 900, "kmem.usage_in_bytes": 650}
    files |= {"stat": {"hierarchical_memory_limit": 1000}}
    assert measure_free_kib(1, V1_TASK, {V1_JOB: files}) == 750


@pytest.mark.parametrize(("job_usage", "expected"), [(100, 400), (800, 200), (1010, 0)])
def test_usage_of_other_steps_counts_against_the_job(measure_free_kib, job_usage, expected):
    groups = {
        V2_JOB: {"max": 1000, "current": job_usage},
        f"{V2_JOB}/step_0/user": {"max": 500, "current": 100},
    }
    assert measure_free_kib(2, V2_TASK, groups) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [({"max": "max", "high": 600}, 500), ({"max": 20_000}, NODE_FREE_KIB), ({}, NODE_FREE_KIB)],
)
def test_tightest_limit_applies(measure_free_kib, files, expected):
    assert measure_free_kib(2, V2_TASK, {V2_JOB: files | {"current": 100}}) == expected


@pytest.mark.parametrize(
    ("group", "mount_root", "expected"),
    [
        ("", "/", 900),  # a cgroup namespace
        ("docker/abc", "/docker/abc", 900),  # a mount of the container's group
        ("other", "/docker/abc", NODE_FREE_KIB),
        ("../other", "/", NODE_FREE_KIB),
    ],
)
def test_container_sees_its_group_at_the_mount_point(measure_free_kib, group, mount_root, expected):
    groups = {"": {"max": 1000, "current": 100}}
    assert measure_free_kib(2, group, groups, mount_root) == expected


@pytest.mark.parametrize(("swap_limit", "expected"), [(0, 400), (150, 500), ("max", 1000)])
def test_v2_swap_counts_up_to_its_limit(measure_free_kib, swap_limit, expected):
    groups = {V2_JOB: {"max": 1000, "current": 600, "swap.max": swap_limit, "swap.current": 50}}
    assert measure_free_kib(2, V2_TASK, groups, swap_kib=5000) == expected


@pytest.mark.parametrize(
    ("combined_limit", "swappiness", "swap_kib", "expected"),
    [
        (1000, "60", 5000, 350),
        (1200, "60", 5000, 550),
        (1200, "0", 5000, 400),
        (1200, "60", 0, 400),
    ],
)
def test_v1_swap_counts_up_to_the_combined_limit(
    measure_free_kib, combined_limit, swappiness, swap_kib, expected
):
    counters = {"hierarchical_memory_limit": 1000, "hierarchical_memsw_limit": combined_limit}
    files = {"usage_in_bytes": 600, "swappiness": swappiness, "stat": counters | {"total_swap": 50}}
    assert measure_free_kib(1, V1_TASK, {V1_JOB: files}, swap_kib=swap_kib) == expected


def test_node_without_control_groups_counts_its_swap(measure_free_kib):
    assert measure_free_kib(2, "", {}, swap_kib=500) == NODE_FREE_KIB + 500


def test_guard_stops_before_memory_is_exhausted(monkeypatch):
    items = []
    monkeypatch.setattr(host_memory, "read_free_host_memory", lambda: 160 - len(items))
    with pytest.raises(InputError, match=r"cannot fit in the memory of .*: advice"):
        items.extend(guard_host_memory(range(160), "advice"))
    assert len(items) == 151
