"""The lines of the broker's log (RFC 5424)."""

import re
import time
from typing import Final

SEVERITIES: Final = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
#: Its groups are the priority, time, rank, source and text.
LINE: Final = re.compile(r"<(\d{1,3})>1 (\S+) (\S+) (\S+) \S+ \S+ (?:-|\[.*?\]) ?(.*)", re.DOTALL)


def lines(severity: int, now: float, rank: int, source: str, pid: int, text: str) -> list[str]:
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1e6):06d}Z"
    # flux-core puts the severity where syslog has the facility, and its clients read it there.
    return [f"<{severity << 3}>1 {stamp} {rank} {source} {pid} - - {line}" for line in text.splitlines()]
