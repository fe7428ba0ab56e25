"""Discovery of cores and memory, on made-up sysfs and proc trees."""

import os

import pytest

from pureflux.graph.cluster import inventory
from pureflux.platform.discovery import discover

MB = 1 << 20
V2_MOUNT = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


class Host:
    """Two sockets of two cores with two threads each, numbered across the sockets as Intel's often are."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.allowed = set(range(8))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: self.allowed)
        monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 4096, "SC_PAGE_SIZE": MB}.get)
        for cpu in range(8):
            topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
            self.write(f"{topology}/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}\n")
            self.write(f"{topology}/core_siblings_list", "1,3,5,7\n" if cpu % 2 else "0,2,4,6\n")
        self.write("proc/self/mountinfo", V2_MOUNT)
        self.write("proc/self/cgroup", "0::/slurm/job/step\n")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def discover(self):
        return discover({}, self.root)


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


def test_cores_are_numbered_socket_by_socket_with_their_threads(host):
    machine = host.discover()
    assert machine.core_cpus == ((0, 4), (2, 6), (1, 5), (3, 7))
    assert machine.warnings == []
    socket = {"type": "socket", "count": 1, "with": [{"type": "core", "count": 2}]}
    memory = {"type": "memory", "count": 4096, "unit": "MB"}
    assert machine.shape() == [{"type": "node", "count": 1, "with": [socket, socket, memory]}]


def test_the_cpu_mask_leaves_unequal_sockets_and_single_threads(host):
    host.allowed = {2, 3, 5, 7}
    machine = host.discover()
    assert machine.sockets == (((2,),), ((3, 7), (5,)))
    assert inventory(machine.shape(), ["here"]).summary() == "rank0/core[0-2]"


@pytest.mark.parametrize(
    ("quota", "sockets"), [("max", [2, 2]), ("900000", [2, 2]), ("250000", [2, 1]), ("10000", [1])]
)
def test_the_cpu_quota_of_an_ancestor_caps_the_cores(host, quota, sockets):
    host.write("sys/fs/cgroup/slurm/cpu.max", f"{quota} 100000\n")
    host.write("sys/fs/cgroup/slurm/job/step/cpu.max", "max 100000\n")
    assert [len(cores) for cores in host.discover().sockets] == sockets


@pytest.mark.parametrize("file", ["memory.max", "slurm/job/memory.max", "slurm/job/step/memory.high"])
def test_the_tightest_memory_limit_holds(host, file):
    host.write("sys/fs/cgroup/slurm/memory.max", f"{2000 * MB}\n")
    host.write("sys/fs/cgroup/slurm/job/step/memory.max", "max\n")
    host.write("sys/fs/cgroup/slurm/other/memory.max", f"{MB}\n")
    host.write(f"sys/fs/cgroup/{file}", f"{700 * MB + 5}\n")
    assert host.discover().memory_mb == 700


def test_version_1_in_a_container_that_mounts_only_its_own_group(host):
    host.write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b\n0::/\n")
    host.write(
        "proc/self/mountinfo",
        "31 30 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 /docker/a\\040b /sys/fs/cgroup/memory ro master:1 - cgroup cgroup rw,memory\n"
        "33 30 0:29 /docker/a\\040b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n",
    )
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n")
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n")
    host.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n")
    machine = host.discover()
    assert (len(machine.core_cpus), machine.memory_mb) == (4, 4096)

    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n")
    host.write("sys/fs/cgroup/memory/memory.limit_in_bytes", f"{900 * MB}\n")
    machine = host.discover()
    assert (len(machine.core_cpus), machine.memory_mb) == (2, 900)

    host.write("sys/fs/cgroup/memory/memory.stat", f"cache 0\nhierarchical_memory_limit {300 * MB}\n")
    assert host.discover().memory_mb == 300


def test_a_group_outside_the_namespace_does_not_take_its_limits(host):
    host.write("proc/self/cgroup", "0::/../elsewhere\n")
    host.write("sys/fs/cgroup/memory.max", f"{MB}\n")
    assert host.discover().memory_mb == 4096


def test_memory_is_that_of_the_cpusets_numa_nodes(host):
    host.write("proc/self/status", "Name:\tflux\nMems_allowed_list:\t1-2\n")
    for node in range(4):
        host.write(f"sys/devices/system/node/node{node}/meminfo", f"Node {node} MemTotal:   1048576 kB\n")
    assert host.discover().memory_mb == 2048


def test_without_sysfs_and_proc_each_cpu_is_a_core(host, tmp_path):
    host.allowed = {1, 4}
    machine = discover({}, tmp_path / "empty")
    assert (machine.core_cpus, machine.memory_mb, machine.gpus) == (((1,), (4,)), 4096, ())
    assert [("topology" in text, "cgroup" in text) for text in machine.warnings] == [(1, 0), (0, 1)]


def test_garbled_topology_is_a_warning(host):
    host.write("sys/devices/system/cpu/cpu0/topology/core_siblings_list", "(null)\n")
    machine = host.discover()
    assert (len(machine.core_cpus), len(machine.warnings)) == (8, 1)


def test_this_machine_stays_within_its_mask():
    machine = discover({"CUDA_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": "-1"})
    cpus = [cpu for core in machine.core_cpus for cpu in core]
    assert 0 < len(cpus) == len(set(cpus) & os.sched_getaffinity(0))
    assert machine.memory_mb > 0
    assert machine.gpus == ()


@pytest.mark.parametrize(
    ("local", "gpus"),
    [
        (["0,2,4,6", "1,3,5,7", "0-7"], [1, 1, 1]),
        (["1,3", "1,3", ""], [0, 2, 1]),
        (["1,3", "0,2", "0"], [0, 0, 3]),
    ],
)
def test_gpus_and_memory_hang_under_sockets_if_the_gpus_keep_their_numbers(host, monkeypatch, local, gpus):
    found = {("nvidia", str(number)): host.root / f"pci{number}" for number in range(3)}
    monkeypatch.setattr("pureflux.platform.discovery.find_gpus", lambda *_: found)
    host.write("proc/self/status", "Mems_allowed_list:\t0-2\n")
    host.write("sys/fs/cgroup/slurm/memory.max", f"{1001 * MB}\n")
    for number, (cpus, kilobytes) in enumerate([("0,2,4,6", 1 << 20), ("1,3,5,7", 2 << 20), ("", 1 << 20)]):
        host.write(f"pci{number}/local_cpulist", local[number] + "\n")
        host.write(f"sys/devices/system/node/node{number}/cpulist", cpus + "\n")
        host.write(f"sys/devices/system/node/node{number}/meminfo", f"Node 0 MemTotal: {kilobytes} kB\n")
    (node,) = host.discover().shape()
    places = [*(socket["with"] for socket in node["with"][:2]), node["with"][2:]]
    counts = [{vertex["type"]: vertex["count"] for vertex in place} for place in places]
    assert [place.get("gpu", 0) for place in counts] == gpus
    assert [place["memory"] for place in counts] == [250, 500, 251]
