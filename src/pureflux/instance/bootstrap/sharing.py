"""Divides what a launcher gave among the brokers that it started, and says what goes unused."""

import os
import sys
from collections.abc import Mapping, Sequence

from msgspec import Struct

from pureflux.formats import hostlist, idset
from pureflux.instance.bootstrap import launchers
from pureflux.instance.hardware import hostname
from pureflux.platform import slurm
from pureflux.platform.discovery import all_cores
from pureflux.platform.share import Share


class Seat(Struct, frozen=True, array_like=True):
    """Where a broker finds itself."""

    #: Slurm's name for the machine, or else its own.
    node: str
    #: A mask of places in `all_cores()`, in hexadecimal: those that the broker may run on.
    cores: str
    machine_cores: int
    machine_cpus: int
    #: The CPUs of the Slurm step on this node. 0 outside a step.
    step_cpus: int = 0
    #: Whether Slurm has chosen the broker's CPUs.
    bound: bool = False


def seat(environment: Mapping[str, str]) -> Seat:
    cores, allowed = all_cores(), os.sched_getaffinity(0)
    usable = idset.from_ids(place for place, cpus in enumerate(cores) if allowed.intersection(cpus))
    return Seat(
        environment.get("SLURMD_NODENAME") or hostname(),
        f"{usable:x}",
        len(cores),
        sum(map(len, cores)),
        slurm.number(environment.get("SLURM_CPUS_ON_NODE", "")),
        bool(environment.get("SLURM_CPU_BIND_LIST")),
    )


def decide(seats: Sequence[Seat], environment: Mapping[str, str], *, quiet: bool = False) -> list[Share]:
    """Rank 0's work: the share of each rank."""
    if launchers.in_flux_job(environment):
        return [Share()] * len(seats)
    job = slurm.allocation(environment) if launchers.in_slurm_job(environment) else None
    shares, notes = divide(seats, job)
    for note in () if quiet else notes:
        print(f"flux-start: {note}", file=sys.stderr, flush=True)
    return shares


def divide(seats: Sequence[Seat], job: slurm.Allocation | None) -> tuple[list[Share], list[str]]:
    """Return the share of each rank, and what the user should know."""
    ranks_on: dict[str, list[int]] = {}
    for rank, one in enumerate(seats):
        ranks_on.setdefault(one.node, []).append(rank)
    end_time = job.end_time if job else 0.0
    shares = [Share(expiration=end_time)] * len(seats)
    crowded, confined = [], {}
    for node, ranks in ranks_on.items():
        masks = [int(seats[rank].cores, 16) for rank in ranks]
        if job and (holding := job.nodes.get(node)):
            masks, shortfall = _within(holding, seats[ranks[0]], masks)
            if shortfall:
                confined[node] = shortfall
            for place, (rank, mask) in enumerate(zip(ranks, masks, strict=True)):
                memory = holding.memory_mb or None
                shares[rank] = Share(f"{mask:x}", memory, holding.gpus, place, len(ranks), end_time)
        if _union(masks).bit_count() < sum(mask.bit_count() for mask in masks):
            crowded.append(node)

    notes = _about(job, list(ranks_on)) if job else []
    if confined:
        notes.append(f"on {hostlist.compress(list(confined))}, {next(iter(confined.values()))}")
    if crowded:
        notes.append(
            f"several brokers on {hostlist.compress(crowded)} have the same cores, so jobs will share them: "
            "start one broker on each node"
        )
    return shares, notes


def _within(holding: slurm.Holding, seat: Seat, masks: list[int]) -> tuple[list[int], str | None]:
    """The cores of each broker of a node, and why they are fewer than the job holds, if they are."""
    cpus_per_core = max((holding.node_cpus or seat.machine_cpus) // seat.machine_cores, 1)
    ids_per_core = max(holding.threads_per_core, cpus_per_core)
    held = idset.from_ids(cpu // ids_per_core for cpu in idset.ids(holding.cpu_ids))
    count = min(held.bit_count(), seat.machine_cores)
    in_step = min(-(-seat.step_cpus // cpus_per_core) or count, count)

    usable = _union(masks)
    # Slurm need not confine a task at all, and then the node's other cores are other jobs'.
    if usable.bit_count() == seat.machine_cores:
        usable = usable & held or usable
    usable = idset.lowest(usable, count if seat.bound else in_step)
    masks = _apart([mask & usable or mask for mask in masks])

    if (used := _union(masks).bit_count()) >= count:
        return masks, None
    if in_step < count:
        lift = f"--cpus-per-task={max(count // len(masks), 1) * cpus_per_core}"
    else:
        lift = "--cpu-bind=none"
    return masks, f"srun has confined the instance to {used} of the job's {count} cores: give srun {lift}"


def _apart(masks: list[int]) -> list[int]:
    """Split the cores of brokers that have the same ones. If they are too few, each broker still gets one."""
    return [
        idset.portion(mask, masks[:place].count(mask), masks.count(mask), at_least_one=True)
        for place, mask in enumerate(masks)
    ]


def _about(job: slurm.Allocation, nodes: list[str]) -> list[str]:
    notes = []
    if job.trouble:
        lacking = "" if job.end_time else ", and they give no end time"
        notes.append(f"scontrol failed ({job.trouble}), so the job's limits come from its variables{lacking}")
    if unused := [node for node in job.nodes if node not in nodes]:
        count = len(job.nodes)
        notes.append(
            f"the instance runs only on {hostlist.compress(nodes)}, and leaves {hostlist.compress(unused)} "
            f"of Slurm job {job.job} unused: start it with `srun --mpi=pmi2 -N{count} -n{count} flux start`"
        )
    return notes


def _union(masks: Sequence[int]) -> int:
    return idset.from_ids(core for mask in masks for core in idset.ids(mask))
