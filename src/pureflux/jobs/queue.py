"""The jobs in state SCHED, and which of them the scheduler is told about (RFC 27). No I/O."""

import heapq
import sys
from typing import Protocol

from pureflux.jobs.job import PRIORITY_HOLD, PRIORITY_MAX, Job

_ID_BITS = 64


class Requests(Protocol):
    def request_alloc(self, job: Job) -> None: ...
    def cancel_alloc(self, job: Job) -> None: ...
    def reprioritize(self, job: Job) -> None: ...


def place(job: Job) -> int:
    """Orders jobs by priority, and then by ID. Lower goes first."""
    return PRIORITY_MAX - (job.priority or 0) << _ID_BITS | job.id


class AllocQueue:
    """Keeps the best jobs, up to the scheduler's limit, in the scheduler's hands."""

    def __init__(self, requests: Requests) -> None:
        self.started = True
        #: The jobs whose request is in flight.
        self.sent: dict[int, Job] = {}
        self._requests = requests
        self._limit = 0
        self._waiting: dict[int, Job] = {}
        #: Places of waiting jobs, and stale ones, which are dropped as they come up.
        self._heap: list[int] = []
        self._cancelling: set[int] = set()
        #: No job in `sent` has a later place.
        self._last_place = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, job: Job) -> None:
        """Take a job that wants resources, or note that its priority has changed."""
        if job.id not in self.sent:
            self._wait(job)
        elif job.priority == PRIORITY_HOLD:
            self._cancel(job)
        else:
            self._last_place = max(self._last_place, place(job))
            self._requests.reprioritize(job)
        self.send()

    def withdraw(self, job: Job) -> None:
        if job.id in self.sent:
            self._cancel(job)
        else:
            self._waiting.pop(job.id, None)

    def answered(self, job: Job) -> None:
        """The scheduler has given its last response about the job. Call `send` afterwards."""
        del self.sent[job.id]
        self._cancelling.discard(job.id)

    def scheduler_ready(self, limit: int | None) -> None:
        self._limit = limit or sys.maxsize
        self.send()

    def scheduler_lost(self) -> list[Job]:
        """Return the jobs whose requests will now get no answer."""
        lost = list(self.sent.values())
        self._limit = 0
        self.sent.clear()
        self._cancelling.clear()
        return lost

    def start(self) -> None:
        self.started = True
        self.send()

    def stop(self) -> None:
        self.started = False
        for job in self.sent.values():
            self._cancel(job)

    def send(self) -> None:
        heap = self._heap
        while heap and self.started and self._limit:
            job = self._waiting.get(heap[0] & (1 << _ID_BITS) - 1)
            if job is None or place(job) != heap[0]:
                heapq.heappop(heap)
            elif len(self.sent) < self._limit:
                self._last_place = max(self._last_place, heapq.heappop(heap))
                self.sent[job.id] = self._waiting.pop(job.id)
                self._requests.request_alloc(job)
            else:
                self._make_room_for(heap[0])
                return

    def _wait(self, job: Job) -> None:
        if job.priority == PRIORITY_HOLD:
            self._waiting.pop(job.id, None)
        else:
            self._waiting[job.id] = job
            heapq.heappush(self._heap, place(job))

    def _make_room_for(self, better: int) -> None:
        if better < self._last_place and not self._cancelling:
            last = max(self.sent.values(), key=place)
            self._last_place = place(last)
            if better < self._last_place:
                self._cancel(last)

    def _cancel(self, job: Job) -> None:
        if job.id not in self._cancelling:
            self._cancelling.add(job.id)
            self._requests.cancel_alloc(job)
