"""Plays one seeded workload under each policy, on a simulated clock. docs/scheduling.md has the method."""

import argparse
import heapq
import math
import random
import statistics
from collections import deque
from typing import NamedTuple

from pureflux.formats import shape
from pureflux.formats.jobspec import Jobspec
from pureflux.graph import cluster
from pureflux.protocol.sched import Policies, QueuePolicy
from pureflux.sched.allocator import Allocator
from pureflux.sched.planner import Planner
from pureflux.sched.scheduler import WINDOW

_NODES = 64
_CORES = 16
_OFFERED_LOAD = 0.9
_WIDE_NODES = 16


class Job(NamedTuple):
    shape: str
    cores: int
    runtime: float
    limit: float


class Result(NamedTuple):
    utilisation: float
    mean_wait: float
    wide_wait: float
    longest_wait: float


def random_job(rng: random.Random) -> Job:
    kind = rng.choices(["cores", "gpu", "nodes", "wide"], [50, 15, 30, 5])[0]
    if kind == "cores":
        cores = rng.choice([1, 2, 4, 8])
        request = f"slot={cores}/core"
    elif kind == "gpu":
        cores, request = 4, "slot/[core=4;gpu]"
    else:
        nodes = rng.choice([1, 2, 4, 8] if kind == "nodes" else [_WIDE_NODES, 32, 48])
        cores, request = nodes * _CORES, f"slot={nodes}/node"
    runtime = 60 * 240 ** rng.random()
    return Job(request, cores, runtime, 0.0 if rng.random() < 0.05 else runtime * rng.uniform(1, 3))


def workload(seed: int, count: int) -> list[tuple[float, Job]]:
    """Jobs, with their times of arrival."""
    rng = random.Random(seed)
    jobs = [random_job(rng) for _ in range(count)]
    span = sum(job.cores * job.runtime for job in jobs) / (_NODES * _CORES * _OFFERED_LOAD)
    return list(zip(sorted(rng.uniform(0, span) for _ in jobs), jobs, strict=True))


def play(arrivals: list[tuple[float, Job]], policy: QueuePolicy) -> Result:
    allocator = Allocator(cluster.inventory(shape.parse(f"node={_NODES}/[core={_CORES};gpu=2]")))
    planner = Planner(allocator)
    task = {"command": ["true"], "slot": "default", "count": {"per_slot": 1}}
    requests = {
        text: allocator.matcher.admit(
            Jobspec({"version": 1, "resources": shape.parse(text), "tasks": [task], "attributes": {}})
        )
        for text in {job.shape for _, job in arrivals}
    }
    events = [(time, jobid) for jobid, (time, _) in enumerate(arrivals)]
    backlog: deque[int] = deque()
    waits: dict[int, float] = {}
    last_arrival, work = arrivals[-1][0], 0.0
    while events:
        now, jobid = heapq.heappop(events)
        if jobid in waits:
            planner.free(jobid)
        elif jobid >= 0:
            backlog.append(jobid)
        while backlog and len(planner.waiting) < WINDOW:
            job = arrivals[backlog[0]][1]
            planner.add(backlog.popleft(), 16, requests[job.shape], job.limit, None)
        for decision in filter(None, planner.schedule(now, Policies(policy), thorough=True)):
            arrival, job = arrivals[decision.id]
            waits[decision.id] = now - arrival
            work += job.cores * max(min(job.runtime, last_arrival - now), 0)
            heapq.heappush(events, (now + job.runtime, decision.id))
        due = min(filter(None, planner.estimates().values()), default=math.inf)
        if due < (events[0][0] if events else math.inf):
            heapq.heappush(events, (due, -1))
    assert len(waits) == len(arrivals), "some jobs never started"
    wide = [wait for jobid, wait in waits.items() if arrivals[jobid][1].cores >= _WIDE_NODES * _CORES]
    utilisation = work / (_NODES * _CORES * last_arrival)
    return Result(utilisation, statistics.mean(waits.values()), statistics.mean(wide), max(waits.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="jobs in each workload")
    parser.add_argument("--seeds", type=int, default=3, help="workloads to average over")
    options = parser.parse_args()
    print(
        "| Policy | Utilisation | Mean wait | Mean wait of wide jobs | Longest wait |\n|---|---|---|---|---|"
    )
    for policy in QueuePolicy:
        results = [play(workload(seed, options.jobs), policy) for seed in range(options.seeds)]
        utilisation, *waits = map(statistics.mean, zip(*results, strict=True))
        minutes = " | ".join(f"{wait / 60:.0f} min" for wait in waits)
        print(f"| `{policy}` | {utilisation:.1%} | {minutes} |", flush=True)


if __name__ == "__main__":
    main()
