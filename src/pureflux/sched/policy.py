"""Decides which pending job may try next. No I/O and no clock."""

from bisect import bisect_left, insort
from collections.abc import Hashable


class StrictPriority:
    """Highest priority first, then lowest ID. No job passes one that has to wait."""

    def __init__(self) -> None:
        self._order: list[tuple[int, int]] = []
        self._jobs: dict[int, tuple[int, Hashable]] = {}
        self._did_not_fit: set[Hashable] = set()

    def add(self, jobid: int, priority: int, request: Hashable) -> None:
        """Jobs that ask for the same resources have equal requests."""
        self._jobs[jobid] = priority, request
        insort(self._order, (-priority, jobid))

    def remove(self, jobid: int) -> None:
        priority, _ = self._jobs.pop(jobid)
        del self._order[bisect_left(self._order, (-priority, jobid))]

    def reprioritize(self, jobid: int, priority: int) -> None:
        _, request = self._jobs[jobid]
        self.remove(jobid)
        self.add(jobid, priority, request)

    def head(self) -> int | None:
        return self._order[0][1] if self._order else None

    def next_to_try(self) -> int | None:
        """The job to match now. After that, either remove it or say that it did not fit."""
        head = self.head()
        return None if head is None or self._jobs[head][1] in self._did_not_fit else head

    def did_not_fit(self, jobid: int) -> None:
        if len(self._did_not_fit) > len(self._jobs):
            self._did_not_fit.intersection_update(request for _, request in self._jobs.values())
        self._did_not_fit.add(self._jobs[jobid][1])

    def resources_freed(self) -> None:
        self._did_not_fit.clear()
