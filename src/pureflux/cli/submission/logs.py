"""Where flux submit and flux bulksubmit write about each job: the terminal, or the files of --log."""

import functools
from collections.abc import Sequence

from msgspec import Struct

from pureflux.cli.submission.fields import Fields
from pureflux.cli.submission.streams import Terminal
from pureflux.client.output import Destination


class Log(Struct, frozen=True):
    stdout: Destination
    stderr: Destination


class Logs:
    """`log` and `log_stderr` are the options, with markers. A sweep may have more files than can be open."""

    def __init__(self, terminal: Terminal, fields: Fields, log: str | None, log_stderr: str | None) -> None:
        self._terminal = terminal
        self._patterns = [None if path is None else fields.pattern(path) for path in (log, log_stderr)]
        self._files: dict[str, Destination] = {}
        varies = any(path and fields.is_marked(path) for path in (log, log_stderr))
        self._shared = None if varies else self._open(())

    def of_jobs(self, values: Sequence[Sequence[str]]) -> list[Log]:
        """The log of each job, given its fields' values. Files are emptied when they are first named."""
        return [self._shared] * len(values) if self._shared else list(map(self._open, values))

    def release(self) -> None:
        self._terminal.release()
        for destination in self._files.values():
            destination.release()

    def _open(self, values: Sequence[str]) -> Log:
        stdout, stderr = (
            None if text is None else self._file(text.format(*values)) for text in self._patterns
        )
        return Log(stdout or self._terminal.stdout, stderr or stdout or self._terminal.stderr)

    def _file(self, path: str) -> Destination:
        if path not in self._files:
            _write(path, "wb", b"")
            self._files[path] = Destination(functools.partial(_write, path, "ab"))
        return self._files[path]


def _write(path: str, mode: str, data: bytes) -> None:
    with open(path, mode) as file:
        file.write(data)
