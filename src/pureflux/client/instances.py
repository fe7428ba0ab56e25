"""Looks into the instances that run inside jobs."""

import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Final, TypeVar

from msgspec import Struct

from pureflux.client import listing
from pureflux.client.jobinfo import JobInfo
from pureflux.protocol.connection import Connection

if TYPE_CHECKING:  # a plain listing has no need of them
    from pureflux.formats.resource_set import ResourceSet
    from pureflux.protocol.resources import Usage

T = TypeVar("T")

#: What shows that an instance has ended since it was listed.
_GONE: Final = (errno.ENOENT, errno.ECONNRESET, errno.ENOSYS)


class Summary(Struct, frozen=True):
    """How an instance is doing."""

    counts: listing.JobCounts
    usage: "Usage"

    @property
    def stats(self) -> str:
        counts = self.counts
        return f"PD:{counts.pending} R:{counts.running} CD:{counts.completed} F:{counts.failed}"

    @property
    def total(self) -> int:
        return self.counts.pending + self.counts.running + self.counts.completed + self.counts.failed

    @property
    def progress(self) -> float | None:
        return _fraction(self.counts.completed + self.counts.failed, self.total)

    @property
    def utilization(self) -> float | None:
        return _fraction(self.usage.allocated.ncores, self.usage.all.ncores)

    @property
    def gpu_utilization(self) -> float | None:
        return _fraction(self.usage.allocated.ngpus, self.usage.all.ngpus)

    def resources(self, state: str) -> "ResourceSet":
        from pureflux.client.resources import in_state

        return in_state(self.usage, state)


class Branch(Struct, gc=False):
    """A job, and the jobs inside it if it is an instance that was looked into."""

    job: JobInfo
    inside: "list[Branch] | None" = None

    def walk(self) -> "Iterator[Branch]":
        yield self
        for branch in self.inside or ():
            yield from branch.walk()


@functools.cache
def summary(uri: str) -> Summary | None:
    """None if the instance cannot be reached."""
    from pureflux.client.resources import fetch_usage

    try:
        with Connection(uri) as connection:
            return Summary(listing.count_jobs(connection), fetch_usage(connection))
    except OSError:
        return None


def summarize(jobs: Iterable[JobInfo], threads: int | None = None) -> None:
    """Fetch the summaries of many instances at once, for `summary` to return."""
    _each(summary, [job.uri for job in jobs if job.uri], threads)


def descend(
    jobs: Iterable[JobInfo],
    fetch: Callable[[Connection], list[JobInfo]],
    levels: int,
    warn: Callable[[str], None],
    *,
    every_user: bool = False,
    threads: int | None = None,
) -> list[Branch]:
    """`fetch` lists the jobs of one instance, with their states, users and annotations."""

    def look(uri: str) -> list[Branch] | None:
        try:
            with Connection(uri) as connection:
                return [Branch(job) for job in fetch(connection)]
        except OSError as error:
            if error.errno not in _GONE:
                warn(error.strerror or str(error))
            return None

    top = level = [Branch(job) for job in jobs]
    seen: set[str] = set()  # any job may post any URI, even that of its own instance
    while level and levels > 0:
        instances = {
            uri: branch
            for branch in level
            if (uri := branch.job.uri)
            and uri not in seen
            and (every_user or branch.job.userid == os.getuid())
        }
        seen.update(instances)
        for branch, inside in zip(instances.values(), _each(look, list(instances), threads), strict=True):
            branch.inside = inside
        level = [inner for branch in instances.values() for inner in branch.inside or ()]
        levels -= 1
    return top


def _each(ask: Callable[[str], T], uris: Sequence[str], threads: int | None) -> list[T]:
    if len(uris) < 2:
        return list(map(ask, uris))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(ask, uris))


def _fraction(part: int, whole: int) -> float | None:
    return part / whole if whole else None
