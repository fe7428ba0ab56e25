"""Surveys the tree of brokers, by asking each that has children."""

import errno
import time
from collections.abc import Iterator

from msgspec import Struct

from pureflux.protocol.connection import Connection
from pureflux.protocol.overlay import Health, Rank, Subtree


class Finding(Struct):
    rank: int
    status: str
    #: Seconds in this status. None for a broker behind one that cannot be asked, whose status is presumed.
    duration: float | None = None
    error: str | None = None
    round_trip: float | None = None
    children: "list[Finding]" = []

    def walk(self) -> "Iterator[Finding]":
        yield self
        for child in self.children:
            yield from child.walk()


class Survey:
    """Each broker has `timeout` seconds to answer, or with None, for ever."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self._connection = connection
        self._timeout = timeout

    def topology(self, rank: int = 0) -> Subtree:
        return self._connection.call("overlay.topology", Rank(rank), Subtree, nodeid=0, timeout=self._timeout)

    def parent_of(self, rank: int) -> int:
        subtrees = [self.topology()]
        for subtree in subtrees:
            if any(child.rank == rank for child in subtree.children):
                return subtree.rank
            subtrees += subtree.children
        raise OSError(errno.EINVAL, f"{rank} has no parent")

    def health(self, rank: int) -> Health:
        return self._connection.call("overlay.health", None, Health, nodeid=rank, timeout=self._timeout)

    def await_status(self, rank: int, status: str) -> None:
        deadline = self._timeout and time.monotonic() + self._timeout
        matchtag = self._connection.request("overlay.health", streaming=True, nodeid=rank)
        while True:
            response = self._connection.receive(matchtag, timeout=deadline and deadline - time.monotonic())
            if response.result(Health).status == status:
                return

    def tree(self, rank: int) -> Finding:
        """A broker below `rank` that does not answer has the status `unknown`."""
        return self._ask(self.topology(rank))

    def _ask(self, subtree: Subtree) -> Finding:
        began = time.monotonic()
        health = self.health(subtree.rank)
        finding = Finding(health.rank, health.status, health.duration, None, time.monotonic() - began)
        reports = {child.rank: child for child in health.children or ()}
        finding.children = [self._below(child, reports[child.rank]) for child in subtree.children]
        return finding

    def _below(self, subtree: Subtree, report: Health) -> Finding:
        if report.status in ("lost", "offline"):
            finding = _presumed(subtree, report.status)
            finding.error = report.error
        else:
            try:
                return self._ask(subtree)
            except OSError as error:
                if error.errno == errno.ECONNRESET:
                    raise
                finding = _presumed(subtree, "unknown")
                finding.error = f"no answer: {error.strerror}"
        finding.duration = report.duration
        return finding


def _presumed(subtree: Subtree, status: str) -> Finding:
    return Finding(subtree.rank, status, children=[_presumed(child, status) for child in subtree.children])
