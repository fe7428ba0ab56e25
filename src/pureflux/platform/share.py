"""The part of a machine that is one broker's, where a launcher's job or other brokers limit it."""

import os

from msgspec import Struct, structs

from pureflux.formats import idset
from pureflux.platform.discovery import Machine, all_cores


class Share(Struct, frozen=True, array_like=True):
    #: A mask of places in `all_cores()`, in hexadecimal. Empty means all that the broker may use.
    cores: str = ""
    #: The job's memory and GPUs on this machine. None means all.
    memory_mb: int | None = None
    gpus: int | None = None
    #: This broker's place among those that divide them.
    place: int = 0
    brokers: int = 1
    #: When the job ends. 0 means never.
    expiration: float = 0.0

    def confine(self) -> None:
        """Keep this thread, and all that it starts, to the share's cores."""
        if self.cores:
            cores = all_cores()
            cpus = {cpu for place in idset.ids(int(self.cores, 16)) for cpu in cores[place]}
            os.sched_setaffinity(0, cpus & os.sched_getaffinity(0))

    def part_of(self, machine: Machine) -> Machine:
        gpus = () if self.gpus == 0 else machine.gpus
        # A broker that sees fewer GPUs than the job has here was given its own by the launcher.
        if len(gpus) >= (self.gpus or 0):
            gpus = gpus[self.place :: self.brokers]
        memory = min(machine.memory_mb, self.memory_mb or machine.memory_mb) // self.brokers
        return structs.replace(machine, gpus=gpus, memory_mb=memory)
