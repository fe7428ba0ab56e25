"""Submits the jobs of flux submit or flux bulksubmit, prints their IDs, and waits for them if asked to."""

import contextlib
import itertools
import os
import signal
import time
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from pureflux.cli.jobid import show
from pureflux.cli.main import describe
from pureflux.cli.submission import messages
from pureflux.cli.submission.fields import Copy, Fields
from pureflux.cli.submission.logs import Log, Logs
from pureflux.cli.submission.streams import STDOUT, Terminal, as_line
from pureflux.cli.submission.sweep import Batch, Planner, Refusal
from pureflux.client.exchange import Exchange
from pureflux.client.output import JobOutput
from pureflux.client.submit import submit_batch
from pureflux.client.watch import EXEC_PREFIX, Interest, Watch, WatchedJob
from pureflux.formats.eventlog import Event
from pureflux.protocol.connection import Connection

if TYPE_CHECKING:
    from pureflux.cli.submission.progress import Progress

MAX_REFUSALS_SHOWN: Final = 20

#: More is sent only while fewer requests, and fewer jobs, than these are unanswered.
_WINDOW_REQUESTS: Final = 128
_WINDOW_JOBS: Final = 6000
_PAUSE_SECONDS: Final = 0.2
#: While many jobs remain, their events are read in bursts: waking for each takes time from the jobs.
_MANY_JOBS: Final = 100
_GATHER_SECONDS: Final = 0.01


class _Sent(Struct):
    copies: list[Copy]
    logs: list[Log]
    answer: list[int] | Exception | None = None


class Campaign:
    def __init__(self, prog: str, options: Namespace, fields: Fields, connection: Connection) -> None:
        self.options = options
        self._prog = prog
        self._terminal = Terminal(STDOUT)
        self._planner = Planner(options, fields, lambda text: self._terminal.say(f"{prog}: warning: {text}"))
        marked = self._planner.marked
        self._logs = Logs(self._terminal, fields, marked["log"], marked["log_stderr"])
        self._exchange = Exchange(connection)
        interest = _interest(options)
        reported = {"start"} if options.progress else set()
        reported |= {"submit"} if options.verbose else set()
        self._watch = Watch(self._exchange, interest, frozenset(reported)) if interest else None
        self._progress: Progress | None = None
        self._unanswered: deque[_Sent] = deque()
        self._interrupted = False
        self._sent = self._submitted = self._refused = 0
        self.running = self.succeeded = self.failed = self.exit_code = 0

    def run(self, copies: Callable[[], Iterable[Copy]]) -> int:
        """Return the command's exit status. `copies` can be called more than once."""
        if self.options.progress:
            self._start_progress(copies)
        try:
            self._submit(copies())
            if self._refused > MAX_REFUSALS_SHOWN:
                self._terminal.say(f"{self._prog}: {self._refused} jobs were refused in all")
            while self._watch and self._watch.jobs:
                if len(self._watch.jobs) > _MANY_JOBS and not self.options.watch:
                    time.sleep(_GATHER_SECONDS)
                self._turn()
        finally:
            self._logs.release()
            if self._progress:
                self._progress.finish(*self._state())
        return max(self.exit_code, min(self._refused, 1))

    def _submit(self, copies: Iterable[Copy]) -> None:
        """However it ends, the IDs of all jobs that were sent are printed."""
        with self._interrupt_deferred():
            try:
                for batch in self._planner.batches(copies):
                    while not self._has_room():
                        self._turn()
                    if self._interrupted:
                        raise KeyboardInterrupt
                    self._send(batch)
                    self._turn(0)
            except BrokenPipeError:  # nobody reads the IDs
                self._unanswered.clear()
                raise
            finally:
                while self._unanswered:
                    self._turn()

    @contextlib.contextmanager
    def _interrupt_deferred(self) -> Iterator[None]:
        def defer(_signum: int, _frame: object) -> None:
            if self._interrupted:
                self._unanswered.clear()
                raise KeyboardInterrupt
            self._interrupted = True

        previous = signal.getsignal(signal.SIGINT)
        signal.signal(signal.SIGINT, previous if previous == signal.SIG_IGN else defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
        if self._interrupted:
            raise KeyboardInterrupt

    def _has_room(self) -> bool:
        jobs = self._sent - self._submitted - self._refused
        return len(self._unanswered) < _WINDOW_REQUESTS and jobs < _WINDOW_JOBS

    def _send(self, batch: Batch | Refusal) -> None:
        if isinstance(batch, Refusal):
            log = Log(self._terminal.stdout, self._terminal.stderr)
            sent = _Sent([batch.copy], [log], batch.reason)
        else:
            sent = _Sent(batch.copies, self._logs.of_jobs(batch.values))

            def keep(answer: list[int] | OSError) -> None:
                sent.answer = answer

            submit_batch(self._exchange, batch.template, batch.rows, batch.terms, keep)
        self._sent += len(sent.copies)
        self._unanswered.append(sent)

    def _turn(self, timeout: float = _PAUSE_SECONDS) -> None:
        if not self._exchange.turn(timeout) and timeout:
            self._logs.release()
        while self._unanswered and self._unanswered[0].answer is not None:
            sent = self._unanswered.popleft()
            if isinstance(sent.answer, list):
                self._accepted(sent.answer, sent.logs)
            elif sent.answer:
                self._report_refused(sent, sent.answer)
        if self._progress:
            self._progress.update(*self._state())

    def _accepted(self, ids: list[int], logs: list[Log]) -> None:
        self._submitted += len(ids)
        if not self.options.quiet:
            for stdout, pairs in itertools.groupby(zip(ids, logs, strict=True), lambda pair: pair[1].stdout):
                stdout.write("".join([f"{show(jobid)}\n" for jobid, _ in pairs]).encode())
        if self._watch:
            self._watch.add([_Job(jobid, log, self) for jobid, log in zip(ids, logs, strict=True)])

    def _report_refused(self, sent: _Sent, reason: Exception) -> None:
        room = max(MAX_REFUSALS_SHOWN - self._refused, 0)
        for copy, log in zip(sent.copies[:room], sent.logs, strict=False):
            log.stderr.write(as_line(": ".join(filter(None, (self._prog, _name(copy), describe(reason))))))
        self._refused += len(sent.copies)

    def _start_progress(self, copies: Callable[[], Iterable[Copy]]) -> None:
        if not os.isatty(STDOUT):
            self._terminal.say(
                f"{self._prog}: warning: stdout is not a terminal, so --progress shows nothing"
            )
        elif total := sum(1 for _ in copies()):
            from pureflux.cli.submission.progress import Progress

            self._progress = Progress(self._terminal, total, show_rate=self.options.jps)

    def _state(self) -> tuple[str, int]:
        """The counts that the progress bar shows, and how many jobs are behind us."""
        if not self._watch:
            return f"Submitted {self._submitted}", self._submitted + self._refused
        pending, failed = len(self._watch.jobs) - self.running, self.failed + self._refused
        return f"PD:{pending} R:{self.running} CD:{self.succeeded} F:{failed}", self.succeeded + failed


def _interest(options: Namespace) -> Interest | None:
    if not (options.wait or options.watch or options.wait_event):
        return None
    return Interest(
        until=options.wait_event or "clean",
        all_events=options.verbose >= 2,
        exec_events=options.verbose >= 3,
        output=options.watch,
    )


def _name(copy: Copy) -> str:
    inputs = [f"input {' '.join(copy.inputs)[:200]}"] if copy.inputs else []
    return ", ".join(inputs if copy.cc is None else [*inputs, f"cc={copy.cc}"])


class _Job(WatchedJob):
    __slots__ = ("_campaign", "_log", "_output", "_running")

    def __init__(self, jobid: int, log: Log, campaign: Campaign) -> None:
        super().__init__(jobid)
        self._log = log
        self._campaign = campaign
        self._output: JobOutput | None = None
        self._running = False

    def on_event(self, event: Event) -> None:
        verbose = self._campaign.options.verbose
        if verbose >= 2:
            self._report(event, f"{event.name} {messages.context_text(event, sort=True)}")
        if event.name == "exception":
            self._say(f"job.exception: {messages.exception_text(event.context or {})}")
        elif event.name == "finish" and verbose:
            status = self.outcome.waitstatus
            self._report(event, f"{'failed' if status else 'complete'}: status={status}")
        if self.started and not self._running:
            self._running = True
            self._campaign.running += 1

    def on_exec_event(self, event: Event) -> None:
        if self._campaign.options.verbose >= 3:
            self._report(event, f"{EXEC_PREFIX}{event.name} {messages.context_text(event, sort=True)}")

    def on_output(self, event: Event) -> None:
        if self._output is None:
            options = self._campaign.options
            prefix = f"{show(self.id)}: " if options.label_io else None
            self._output = JobOutput(
                self._log.stdout, self._log.stderr, prefix=prefix, hold=not options.unbuffered
            )
        self._output.update(event)
        if event.name == "log":
            self._say(messages.log_text(event.context or {}))
        elif event.name == "redirect":
            self._say(messages.redirect_text(event.context or {}))

    def on_done(self) -> None:
        campaign, code = self._campaign, self.outcome.exit_code()
        campaign.running -= self._running
        campaign.failed += code != 0
        campaign.succeeded += code == 0
        campaign.exit_code = max(campaign.exit_code, code)

    def _report(self, event: Event, text: str) -> None:
        self._say(f"{show(self.id)}: {event.timestamp - self.submitted_at:.3f}s: {text}")

    def _say(self, text: str) -> None:
        self._log.stderr.write(as_line(text))
