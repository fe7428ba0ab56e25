"""What this machine has, within the limits that the process was started under."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from msgspec import Struct

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.platform.cgroups import Cgroups
from pureflux.platform.gpus import find_gpus

_MB: Final = 1 << 20
_FILE_SYSTEM_ROOT: Final = Path("/")

#: The OS CPUs of one core.
Core = tuple[int, ...]


class Machine(Struct, frozen=True):
    """Logical cores and GPUs are numbered from 0, by their places in `core_cpus` and `gpus`.

    A GPU is its vendor and its name. A task that is given some needs, for

    - "nvidia": their names in CUDA_VISIBLE_DEVICES, and CUDA_DEVICE_ORDER=PCI_BUS_ID, since CUDA's default
      is fastest first. A name is an index in PCI order, or a UUID where MIG or a missing GPU puts indexes in
      doubt.
    - "amd": their names, which are indexes, in ROCR_VISIBLE_DEVICES. HIP then selects again among those, by
      HIP_VISIBLE_DEVICES or else CUDA_VISIBLE_DEVICES, so the first of these that is set must be 0,1,...
    """

    sockets: tuple[tuple[Core, ...], ...]
    gpus: tuple[tuple[str, str], ...]
    memory_mb: int
    #: What could not be discovered, and why.
    warnings: list[str]

    @property
    def core_cpus(self) -> tuple[Core, ...]:
        return tuple(core for socket in self.sockets for core in socket)

    def shape(self) -> list[dict[str, Any]]:
        """The machine as an RFC 14 resources list."""
        parts: list[dict[str, Any]] = [
            {"type": "socket", "count": 1, "with": [{"type": "core", "count": len(cores)}]}
            for cores in self.sockets
        ]
        if self.gpus:
            parts.append({"type": "gpu", "count": len(self.gpus)})
        if self.memory_mb:
            parts.append({"type": "memory", "count": self.memory_mb, "unit": "MB"})
        return [{"type": "node", "count": 1, "with": parts}]


def discover(environment: Mapping[str, str], root: Path = _FILE_SYSTEM_ROOT) -> Machine:
    warnings: list[str] = []
    # The kernel keeps this mask within the cgroup's cpuset.
    allowed = idset.from_ids(os.sched_getaffinity(0))
    try:
        sockets = _sockets(root, allowed)
    except (OSError, FormatError) as error:
        warnings.append(f"each CPU counts as a core, because the topology is unreadable: {error}")
        sockets = [[(cpu,) for cpu in idset.ids(allowed)]]
    memory = _physical_memory(root)
    try:
        cgroups = Cgroups(root)
        if quota := cgroups.cpu_quota():
            sockets = _first_cores(sockets, math.ceil(quota))
        if (limit := cgroups.memory_limit()) is not None:
            memory = min(memory, limit)
    except (OSError, ValueError) as error:
        warnings.append(f"cgroup limits on CPU time and memory are unknown: {error}")
    gpus = find_gpus(environment, root, warnings)
    return Machine(tuple(map(tuple, sockets)), tuple(gpus), memory // _MB, warnings)


def all_cores(root: Path = _FILE_SYSTEM_ROOT) -> list[Core]:
    """The cores of the whole machine, socket by socket, whether or not this process may use them."""
    try:
        online = idset.decode((root / "sys/devices/system/cpu/online").read_text().strip())
        return [core for socket in _sockets(root, online) for core in socket]
    except (OSError, FormatError):
        return [(cpu,) for cpu in range(max(os.cpu_count() or 1, max(os.sched_getaffinity(0)) + 1))]


def _sockets(root: Path, allowed: int) -> list[list[Core]]:
    def split(cpus: int, siblings_file: str) -> list[int]:
        groups = []
        while cpus:
            first = idset.lowest(cpus, 1)
            path = f"{root}/sys/devices/system/cpu/cpu{first.bit_length() - 1}/topology/{siblings_file}"
            with open(path) as file:
                groups.append(idset.decode(file.read().strip()) & cpus | first)
            cpus &= ~groups[-1]
        return groups

    # Despite its name, core_siblings_list has the CPUs of a whole package.
    return [
        [tuple(idset.ids(core)) for core in split(socket, "thread_siblings_list")]
        for socket in split(allowed, "core_siblings_list")
    ]


def _first_cores(sockets: list[list[Core]], count: int) -> list[list[Core]]:
    kept = []
    for cores in sockets:
        if count > 0:
            kept.append(cores[:count])
        count -= len(cores)
    return kept


def _physical_memory(root: Path) -> int:
    """The bytes on the NUMA nodes of our cpuset, or in the machine if it shows no such nodes."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        nodes = idset.ids(idset.decode(_field(root / "proc/self/status", "Mems_allowed_list")))
        files = (root / f"sys/devices/system/node/node{node}/meminfo" for node in nodes)
        return min(total, 1024 * sum(int(_field(file, "MemTotal")) for file in files)) or total
    except (OSError, ValueError, FormatError):
        return total


def _field(path: Path, name: str) -> str:
    match = re.search(rf"\b{name}:\s*(\S+)", path.read_text(errors="replace"))
    return match[1] if match else ""
