"""Follows the eventlogs of jobs until each has reached an event, and its output has ended."""

import errno
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from pureflux.client.exchange import Exchange
from pureflux.client.outcome import Outcome
from pureflux.formats.eventlog import Event
from pureflux.protocol import jobs
from pureflux.protocol.message import Message

#: Before a name, it means an event of the exec eventlog.
EXEC_PREFIX: Final = "exec."


class Interest(Struct, frozen=True, kw_only=True):
    """What to follow. A job is waited for until it has had the event `until`, or is inactive."""

    until: str = "clean"
    #: Without this, some of the main events may be left out.
    all_events: bool = False
    exec_events: bool = False
    output: bool = False


class WatchedJob:
    """A job's progress. Subclasses hear of it through the `on_` methods."""

    __slots__ = ("id", "inactive", "open_logs", "outcome", "reached", "started", "submitted_at")

    def __init__(self, jobid: int) -> None:
        self.id = jobid
        self.outcome = Outcome()
        self.started = False
        self.inactive = False
        #: Known once the event `submit` was seen.
        self.submitted_at = 0.0
        #: Whether the job has had the event that is waited for, or never will.
        self.reached = False
        self.open_logs = 0

    def on_event(self, event: Event) -> None:
        """An event of the main eventlog, which `outcome` and `started` already include."""

    def on_exec_event(self, event: Event) -> None:
        """An event of the exec eventlog."""

    def on_output(self, event: Event) -> None:
        """An event of the output log."""

    def on_done(self) -> None:
        """The wait for this job is over."""


class Watch:
    """Waits for jobs during the turns of an exchange. `names` are more main events that they must hear of."""

    def __init__(self, exchange: Exchange, interest: Interest, names: frozenset[str] = frozenset()) -> None:
        self._exchange = exchange
        self._interest = interest
        self._waits_in_exec_log = interest.until.startswith(EXEC_PREFIX)
        self._reads_exec_log = interest.exec_events or self._waits_in_exec_log
        start = {"start"} if interest.output or self._reads_exec_log else set()
        self._names = names | Outcome.EVENTS | start | {interest.until, "clean"}
        #: The jobs that are still waited for.
        self.jobs: dict[int, WatchedJob] = {}

    def add(self, batch: Sequence[WatchedJob]) -> None:
        """Follow at most MAX_BATCH more jobs."""
        self.jobs.update((job.id, job) for job in batch)
        if len(batch) > 1 and not self._interest.all_events:
            watch = jobs.EventsWatch([job.id for job in batch], self._names)
            self._exchange.request("job-info.events-watch", watch, self._receive, streaming=True)
        else:
            for job in batch:
                self._follow_alone(job.id)

    def _follow_alone(self, jobid: int) -> None:
        self._exchange.watch_log(jobid, "eventlog", lambda event: self._update(jobid, event), lambda: None)

    def _receive(self, response: Message) -> None:
        if response.number != errno.ENODATA:
            for jobid, event in response.result(jobs.WatchedEvents).events:
                self._update(jobid, event)

    def _update(self, jobid: int, event: Event) -> None:
        job = self.jobs.get(jobid)
        if job is None:
            return
        job.outcome.update(event)
        if event.name == "submit":
            job.submitted_at = event.timestamp
        elif event.name in ("start", "finish") and not job.started:
            job.started = True
            self._open_shell_logs(job)
        job.on_event(event)
        job.inactive = event.name == "clean"
        job.reached |= job.inactive or event.name == self._interest.until
        if job.reached:
            self._settle(job)

    def _open_shell_logs(self, job: WatchedJob) -> None:
        def exec_event(event: Event) -> None:
            if job.id in self.jobs:
                job.on_exec_event(event)
                if EXEC_PREFIX + event.name == self._interest.until and not self._interest.output:
                    # The main log may have run ahead; what it told lies after the event that was waited for.
                    job.outcome = Outcome()
                    self._finish(job)

        def log_ended() -> None:
            job.open_logs -= 1
            self._settle(job)

        if self._reads_exec_log:
            job.open_logs += 1
            self._exchange.watch_log(job.id, "guest.exec.eventlog", exec_event, log_ended)
        if self._interest.output:
            job.open_logs += 1
            self._exchange.watch_log(job.id, "guest.output", job.on_output, log_ended)

    def _settle(self, job: WatchedJob) -> None:
        """A job whose output is followed is not done before it finishes, whatever event was named."""
        if self._interest.output:
            done = not job.open_logs and (job.outcome.waitstatus is not None or job.inactive)
        else:
            done = not job.open_logs or not self._waits_in_exec_log
        if job.reached and done:
            self._finish(job)

    def _finish(self, job: WatchedJob) -> None:
        if self.jobs.pop(job.id, None):
            job.on_done()
