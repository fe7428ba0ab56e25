"""What this machine has, within the limits that the process was started under."""

import math
import os
import re
from collections import Counter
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
    #: The socket that each GPU is attached to, where that is known.
    gpu_sockets: dict[tuple[str, str], int] = {}
    #: For each socket, the fraction of the memory that is its own.
    memory_shares: tuple[float, ...] = ()

    @property
    def core_cpus(self) -> tuple[Core, ...]:
        return tuple(core for socket in self.sockets for core in socket)

    def shape(self) -> list[dict[str, Any]]:
        """The machine as an RFC 14 resources list."""
        outside = len(self.sockets)
        homes = [self.gpu_sockets.get(gpu, outside) for gpu in self.gpus]
        # A shape numbers its GPUs depth first, and binding must find the same GPU under each number.
        gpus = Counter(homes if homes == sorted(homes) else [outside] * len(homes))
        memory = Counter(dict(enumerate(round(self.memory_mb * share) for share in self.memory_shares)))
        rest = self.memory_mb - memory.total()
        memory[outside if rest > outside else max(range(outside + 1), key=memory.__getitem__)] += rest

        def content(place: int, cores: int = 0) -> list[dict[str, Any]]:
            found: list[dict[str, Any]] = [
                {"type": "core", "count": cores},
                {"type": "gpu", "count": gpus[place]},
                {"type": "memory", "count": memory[place], "unit": "MB"},
            ]
            return [vertex for vertex in found if vertex["count"] > 0]

        parts = [
            {"type": "socket", "count": 1, "with": content(place, len(cores))}
            for place, cores in enumerate(self.sockets)
        ]
        return [{"type": "node", "count": 1, "with": parts + content(outside)}]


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
    homes = {gpu: _socket_of(folder / "local_cpulist", sockets) for gpu, folder in gpus.items()}
    return Machine(
        tuple(map(tuple, sockets)),
        tuple(gpus),
        memory // _MB,
        warnings,
        {gpu: socket for gpu, socket in homes.items() if socket is not None},
        _memory_shares(root, sockets),
    )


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


def _socket_of(cpulist: Path, sockets: list[list[Core]]) -> int | None:
    """The one socket, of several, that has any of the CPUs in a file."""
    try:
        cpus = idset.decode(cpulist.read_text().strip())
    except (OSError, ValueError):
        return None
    near = [place for place, cores in enumerate(sockets) if any(cpus >> core[0] & 1 for core in cores)]
    return near[0] if len(near) == 1 < len(sockets) else None


def _numa_memory(root: Path) -> dict[Path, int]:
    """The folders of the NUMA nodes of our cpuset, with their bytes. Empty if the machine shows none."""
    try:
        nodes = idset.ids(idset.decode(_field(root / "proc/self/status", "Mems_allowed_list")))
        folders = (root / f"sys/devices/system/node/node{node}" for node in nodes)
        return {folder: 1024 * int(_field(folder / "meminfo", "MemTotal")) for folder in folders}
    except (OSError, ValueError, FormatError):
        return {}


def _physical_memory(root: Path) -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, sum(_numa_memory(root).values())) or total


def _memory_shares(root: Path, sockets: list[list[Core]]) -> tuple[float, ...]:
    local: Counter[int | None] = Counter()
    for folder, nbytes in _numa_memory(root).items():
        local[_socket_of(folder / "cpulist", sockets)] += nbytes
    return tuple(local[place] / (local.total() or 1) for place in range(len(sockets)))


def _field(path: Path, name: str) -> str:
    match = re.search(rf"\b{name}:\s*(\S+)", path.read_text(errors="replace"))
    return match[1] if match else ""
