"""Decides which pending job may try next. No I/O and no clock."""

from bisect import bisect_left, insort
from collections.abc import Hashable


class StrictPriority:
    """Highest priority first, then lowest ID. No job passes one of its own queue that has to wait."""

    def __init__(self) -> None:
        self._orders: dict[str | None, list[tuple[int, int]]] = {}
        self._jobs: dict[int, tuple[int, Hashable, str | None]] = {}
        self._did_not_fit: set[Hashable] = set()

    def add(self, jobid: int, priority: int, request: Hashable, queue: str | None = None) -> None:
        """Jobs that ask for the same resources have equal requests."""
        self._jobs[jobid] = priority, request, queue
        insort(self._orders.setdefault(queue, []), (-priority, jobid))

    def remove(self, jobid: int) -> None:
        priority, _, queue = self._jobs.pop(jobid)
        order = self._orders[queue]
        del order[bisect_left(order, (-priority, jobid))]
        if not order:
            del self._orders[queue]

    def reprioritize(self, jobid: int, priority: int) -> None:
        _, request, queue = self._jobs[jobid]
        self.remove(jobid)
        self.add(jobid, priority, request, queue)

    def heads(self) -> list[int]:
        """The first job of each queue, the best first."""
        return [jobid for _, jobid in sorted([order[0] for order in self._orders.values()])]

    def next_to_try(self) -> int | None:
        """The job to match now. After that, either remove it or say that it did not fit."""
        for head in self.heads():
            if self._jobs[head][1] not in self._did_not_fit:
                return head
        return None

    def did_not_fit(self, jobid: int) -> None:
        if len(self._did_not_fit) > len(self._jobs):
            self._did_not_fit.intersection_update(request for _, request, _ in self._jobs.values())
        self._did_not_fit.add(self._jobs[jobid][1])

    def resources_freed(self) -> None:
        self._did_not_fit.clear()
