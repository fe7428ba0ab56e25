"""The broker's log: a ring of RFC 5424 lines, whose worst also go to standard error."""

import contextlib
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import Final

from pureflux.formats import syslog

MAX_LINE_CHARACTERS: Final = 2048


class Level(IntEnum):
    EMERG = 0
    ALERT = 1
    CRIT = 2
    ERR = 3
    WARNING = 4
    NOTICE = 5
    INFO = 6
    DEBUG = 7


class Log:
    def __init__(self, rank: int = 0) -> None:
        self._rank = rank
        self.ring: deque[str] = deque(maxlen=1024)
        self.stderr_level: int = Level.ERR
        #: While it is set, it takes the warnings and errors, which are then not printed here.
        self.forward: Callable[[str], None] | None = None
        self.followers: list[Callable[[str], None]] = []

    def resize(self, lines: int) -> None:
        self.ring = deque(self.ring, maxlen=lines)

    def write(self, level: Level, source: str, text: str) -> None:
        for line in syslog.lines(level, time.time(), self._rank, source, os.getpid(), text):
            self.append(line)

    def exception(self, source: str, doing: str, error: BaseException) -> None:
        self.write(Level.ERR, source, f"internal error while {doing}: {error!r}")
        self.write(Level.DEBUG, source, "".join(traceback.format_exception(error)))

    def append(self, line: str) -> None:
        """Add a finished line. Raise ValueError if it is not in RFC 5424's form."""
        line = line[:MAX_LINE_CHARACTERS]
        if not (match := syslog.LINE.fullmatch(line)):
            raise ValueError("a log line must be in the form of RFC 5424")
        priority, stamp, rank, source, text = match.groups()
        level = Level(int(priority) >> 3 & 7)
        self.ring.append(line)
        if self.forward and level <= Level.WARNING:
            self.forward(line)
        elif level <= self.stderr_level:
            shown = f"{stamp} {source}.{level.name.lower()}[{rank}]: {text}"
            with contextlib.suppress(OSError):
                print("".join(c if c.isprintable() else repr(c)[1:-1] for c in shown), file=sys.stderr)
        for follower in self.followers:
            follower(line)
