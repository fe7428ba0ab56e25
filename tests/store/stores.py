"""Opens the store's parts on a file, for tests that run on an event loop."""

import contextlib
import json
from types import SimpleNamespace

from pureflux.store.journal import Journal
from pureflux.store.kvs import KeyValueStore
from pureflux.store.records import JobRecords

JOBSPEC = json.dumps(
    {
        "version": 1,
        "resources": [{"type": "slot", "count": 1, "label": "s", "with": [{"type": "core", "count": 1}]}],
        "tasks": [{"command": ["echo", "word"], "slot": "s", "count": {"per_slot": 1}}],
        "attributes": {},
    }
).encode()


@contextlib.asynccontextmanager
async def opened(path):
    reports = []
    journal = Journal(path, durable=True, report=reports.append)
    records = JobRecords(journal)
    records.load_active()
    try:
        yield SimpleNamespace(journal=journal, records=records, kvs=KeyValueStore(records), reports=reports)
    finally:
        await journal.close()


def add_job(records, jobid, paths=(), values=()):
    records.create(jobid, 5, records.templates.intern("HEADER", "none", paths, JOBSPEC), values)
    records.append(jobid, "eventlog", b"first\n")
