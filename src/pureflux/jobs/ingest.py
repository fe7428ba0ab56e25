"""The job-ingest service: checks submissions, gives them IDs, stores them, and tells the job manager.

A submitter hears an ID only after the job is synced. Submissions that arrive during one sync share the next.
"""

import asyncio
import errno
import time
from collections.abc import Sequence
from typing import Annotated, Final

import msgspec

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.formats import eventlog, fluid, signature
from pureflux.formats.errors import FormatError
from pureflux.formats.sweep import Variant
from pureflux.jobs.control import check_queue, check_urgency
from pureflux.protocol import jobs
from pureflux.protocol.message import Empty, Message
from pureflux.protocol.sched import FeasibilityCheck
from pureflux.store.records import JobRecords
from pureflux.store.templates import Paths, StoredTemplate

EVENTLOG_VERSION: Final = 1
_JOBS_PER_TURN: Final = 500


class _Sweep(msgspec.Struct):
    """A formats.sweep.Sweep whose jobspec is left as it came, to be parsed only if it is new."""

    jobspec: msgspec.Raw
    paths: Paths
    rows: Annotated[list[tuple[str, ...]], msgspec.Meta(min_length=1, max_length=jobs.MAX_BATCH)]


class _Submission(msgspec.Struct):
    request: Message
    terms: jobs.Submit
    template: StoredTemplate
    rows: Sequence[tuple[str, ...]]
    is_sweep: bool
    ids: list[int] = []


class Ingest:
    def __init__(self, router: Router, records: JobRecords) -> None:
        self._records = records
        last_id = records.last_id()
        self._ids = fluid.Generator(router.rank, last_id)
        self._epoch = time.monotonic() - fluid.timestamp(last_id) / 1000
        self._arrivals: asyncio.Queue[_Submission] = asyncio.Queue()
        self._open = True
        self._endpoint = Endpoint(router, "job-ingest")
        self._endpoint.serve(self)
        self._endpoint.spawn(self._admit_arrivals())

    async def stop(self) -> None:
        """Refuse further submissions, and answer those that have arrived."""
        self._open = False
        await self._arrivals.join()

    def close(self) -> None:
        self._endpoint.close()

    @method("job-ingest.submit", manual=True)
    def submit(self, request: Message, payload: jobs.Submit) -> None:
        template = self._template(payload, (), self._unwrap(request, payload))
        self._arrivals.put_nowait(_Submission(request, payload, template, [()], is_sweep=False))

    @method("job-ingest.submit-sweep", manual=True)
    def submit_sweep(self, request: Message, payload: jobs.Submit) -> None:
        try:
            sweep = msgspec.json.decode(self._unwrap(request, payload), type=_Sweep)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FormatError(f"invalid sweep: {error}") from None
        template = self._template(payload, sweep.paths, bytes(sweep.jobspec))
        for row in sweep.rows:
            template.template.check(row)
        self._arrivals.put_nowait(_Submission(request, payload, template, sweep.rows, is_sweep=True))

    def _unwrap(self, request: Message, payload: jobs.Submit) -> bytes:
        if not self._open:
            raise OSError(errno.ESHUTDOWN, "job submission is disabled: the instance is shutting down")
        check_urgency(payload.urgency)
        if payload.flags & jobs.SUBMIT_WAITABLE:
            raise OSError(errno.ENOTSUP, "the flag waitable is not supported")
        if payload.flags & ~(jobs.SUBMIT_DEBUG | jobs.SUBMIT_NOVALIDATE):
            raise OSError(errno.EPROTO, f"invalid submission flags {payload.flags}")
        signed = signature.unwrap(payload.J)
        try:
            signature.verify_none(signed, request.userid)
        except FormatError as error:
            raise OSError(errno.EPERM, str(error)) from None
        return signed.payload

    def _template(self, payload: jobs.Submit, paths: Paths, jobspec: bytes) -> StoredTemplate:
        header, signed_with = payload.J[: payload.J.index(".")], payload.J[payload.J.rindex(".") + 1 :]
        stored = self._records.templates.intern(header, signed_with, paths, jobspec)
        system = stored.template.jobspec.system
        check_queue(system.get("queue"))
        if system.get("dependencies"):
            raise FormatError("attributes.system.dependencies: dependencies are not supported; remove them")
        return stored

    async def _admit_arrivals(self) -> None:
        while True:
            arrived = [await self._arrivals.get()]
            arrived += (self._arrivals.get_nowait() for _ in range(self._arrivals.qsize()))
            await self._admit([submission for submission in arrived if await self._store(submission)])
            for _ in arrived:
                self._arrivals.task_done()

    async def _store(self, submission: _Submission) -> bool:
        """Write the jobs' records, or refuse them."""
        terms, userid, rows = submission.terms, submission.request.userid, submission.rows
        try:
            self._records.journal.check()
            if not terms.flags & jobs.SUBMIT_NOVALIDATE:
                await self._check_feasible(Variant(submission.template.template, rows[0]))
        except OSError as error:
            self._refuse(submission, error)
            return False
        context = {"userid": userid, "urgency": terms.urgency, "flags": terms.flags}
        submit_event = eventlog.encode(time.time(), "submit", context | {"version": EVENTLOG_VERSION})
        submission.ids = self._ids.take(int((time.monotonic() - self._epoch) * 1000), len(rows))
        for index, (jobid, row) in enumerate(zip(submission.ids, rows, strict=True), 1):
            self._records.create(jobid, userid, submission.template, row)
            self._records.append(jobid, "eventlog", submit_event)
            if index % _JOBS_PER_TURN == 0:
                await asyncio.sleep(0)
        return True

    async def _check_feasible(self, jobspec: Variant) -> None:
        try:
            await self._endpoint.calls.call("feasibility.check", FeasibilityCheck(jobspec), Empty)
        except OSError as error:
            if error.errno != errno.ENOSYS:  # RFC 27 makes the service optional
                raise

    async def _admit(self, stored: list[_Submission]) -> None:
        ids = [jobid for submission in stored for jobid in submission.ids]
        try:
            await self._records.journal.synced()
        except OSError as error:
            self._records.discard(ids)
            for submission in stored:
                self._refuse(submission, error)
            return
        for start in range(0, len(ids), _JOBS_PER_TURN):
            some = jobs.JobIds(ids[start : start + _JOBS_PER_TURN])
            await self._endpoint.calls.call("job-manager.submit", some, Empty)
        for submission in stored:
            reply = (
                jobs.SweepSubmitted(submission.ids)
                if submission.is_sweep
                else jobs.Submitted(*submission.ids)
            )
            self._endpoint.respond(submission.request, reply)

    def _refuse(self, submission: _Submission, error: OSError) -> None:
        self._endpoint.fail(submission.request, error.errno or errno.EIO, error.strerror)
