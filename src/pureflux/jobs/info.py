"""The job-info service (RFC 41): reads and watches the keys of a job.

With a state directory, a watcher sees an event only once it is written, so what was seen survives a crash.
"""

import asyncio
import errno
import io
from collections.abc import AsyncIterator
from typing import Any, Final

import msgspec

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.formats import eventlog
from pureflux.formats.eventlog import Event
from pureflux.jobs.manager import JobManager
from pureflux.protocol import jobs
from pureflux.protocol.message import Message
from pureflux.store.kvs import KeyValueStore
from pureflux.store.records import STORED_KEYS, JobRecords, Record

_JOBS_PER_TURN: Final = 500


class JobInfo:
    def __init__(self, router: Router, records: JobRecords, kvs: KeyValueStore, manager: JobManager) -> None:
        self._records = records
        self._kvs = kvs
        self._manager = manager
        self._endpoint = Endpoint(router, "job-info")
        self._endpoint.serve(self)

    def close(self) -> None:
        self._endpoint.close()

    @method("job-info.lookup")
    def lookup(self, request: Message, payload: jobs.Lookup) -> dict[str, Any]:
        if payload.flags & ~(jobs.LOOKUP_JSON_DECODE | jobs.LOOKUP_CURRENT):
            raise OSError(errno.EPROTO, f"invalid lookup flags {payload.flags}")
        self._records.get(payload.id)
        found: dict[str, Any] = {}
        for key in dict.fromkeys(payload.keys):
            value = self._kvs.job_value(payload.id, key)
            if value is None:
                raise OSError(errno.ENOENT, f"{key}: key not found")
            as_object = payload.flags & jobs.LOOKUP_JSON_DECODE and key in ("R", "jobspec")
            found[key] = msgspec.Raw(value) if as_object else value.decode(errors="replace")
        return {"id": payload.id, **found}

    @method("job-info.eventlog-watch", cancel="job-info.eventlog-watch-cancel", cancel_errno=errno.ENODATA)
    async def watch(self, request: Message, payload: jobs.EventlogWatch) -> AsyncIterator[jobs.WatchedEvent]:
        if payload.flags & ~jobs.WATCH_WAITCREATE:
            raise OSError(errno.EPROTO, f"invalid watch flags {payload.flags}")
        record, key = self._records.get(payload.id), payload.path
        offset = 0
        while True:
            data = self._read(record, key, offset)
            if data:
                offset += len(data)
                await self._secured()
                for line in io.BytesIO(data):
                    yield jobs.WatchedEvent(line.decode(errors="replace"))
            elif data is None and not payload.flags & jobs.WATCH_WAITCREATE and _is_missing(record, key):
                raise OSError(errno.ENOENT, f"{key}: key not found")
            elif record.active:
                await self._records.next_change(record.id)
            else:
                return

    @method("job-info.events-watch", cancel="job-info.events-watch-cancel", cancel_errno=errno.ENODATA)
    async def watch_many(
        self, request: Message, payload: jobs.EventsWatch
    ) -> AsyncIterator[jobs.WatchedEvents]:
        watch = _EventsWatch(payload.names)
        try:
            for index, jobid in enumerate(dict.fromkeys(payload.ids), 1):
                self._follow(jobid, watch)
                if index % _JOBS_PER_TURN == 0:
                    await asyncio.sleep(0)
            while watch.events or watch.active:
                await watch.news.wait()
                events = watch.take()
                await self._secured()
                if events:
                    yield jobs.WatchedEvents(events)
        finally:
            for jobid in watch.active:
                self._manager.followers[jobid].remove(watch.see)

    def _follow(self, jobid: int, watch: "_EventsWatch") -> None:
        record = self._records.get(jobid)
        if record.active:
            watch.active.add(jobid)
            self._manager.followers.setdefault(jobid, []).append(watch.see)
        for event in eventlog.decode(self._records.read(record, "eventlog")):
            watch.see(jobid, event)

    def _read(self, record: Record, key: str, offset: int) -> bytes | None:
        if key in STORED_KEYS:
            return self._records.read_from(record, key, offset) if record.has(key) else None
        value = self._kvs.job_value(record.id, key)
        return value and value[offset:]

    async def _secured(self) -> None:
        if self._records.journal.durable:
            await self._records.journal.written()


def _is_missing(record: Record, key: str) -> bool:
    """Whether an absent key is an error. Those of the job shell may yet come, if the job ever runs."""
    if key in STORED_KEYS:
        return not record.active and record.has("guest.exec.eventlog")
    return True


class _EventsWatch:
    def __init__(self, names: frozenset[str]) -> None:
        self.names = names
        self.active: set[int] = set()
        self.events: list[tuple[int, Event]] = []
        self.news = asyncio.Event()

    def see(self, jobid: int, event: Event) -> None:
        if event.name in self.names:
            self.events.append((jobid, event))
            self.news.set()
        if event.name == "clean":
            self.active.discard(jobid)
            self.news.set()

    def take(self) -> list[tuple[int, Event]]:
        self.news.clear()
        events, self.events = self.events, []
        return events
