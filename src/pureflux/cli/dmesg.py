"""flux dmesg"""

import argparse
import errno
from datetime import datetime
from typing import Final

from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.text import add_color_option, printable, use_color
from pureflux.formats import syslog
from pureflux.protocol.broker import Dmesg
from pureflux.protocol.connection import Connection

_BOLD, _REVERSE, _RED, _GREEN, _YELLOW, _BLUE = (f"\x1b[{code}m" for code in (1, 7, 31, 32, 33, 34))
_RESET: Final = "\x1b[0m"
_SEVERITIES: Final = (
    ("emerg", _REVERSE + _RED),
    ("alert", _REVERSE + _RED),
    ("crit", _BOLD + _RED),
    ("err", _RED),
    ("warning", _BOLD),
    ("notice", ""),
    ("info", ""),
    ("debug", _BLUE),
)


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with Connection() as connection:
        if not options.clear:
            printer = _Printer(options)
            request = Dmesg(follow=options.follow or options.new, nobacklog=options.new)
            matchtag = connection.request("log.dmesg", request, streaming=True)
            while (response := connection.receive(matchtag)).number != errno.ENODATA:
                if response.number:
                    raise response.error()
                print(printer.format(response.text), flush=True)
        if options.clear or options.read_clear:
            connection.perform("log.clear")
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("flux dmesg", "Print the broker's log.", usage_status=1)
    add = parser.add_argument
    add("-C", "--clear", action="store_true", help="empty the log")
    add("-c", "--read-clear", action="store_true", help="print the log, then empty it")
    add("-f", "--follow", action="store_true", help="go on to print new entries")
    add("-n", "--new", action="store_true", help="print only new entries")
    add("-H", "--human", action="store_true", help="print each minute once, and offsets from it")
    add("-d", "--delta", action="store_true", help="with -H, print the time since the entry before")
    add_color_option(parser, "-L")
    options = parser.parse_args(argv)
    if options.delta and not options.human:
        raise CommandError("--delta can only be used with --human")
    if (options.clear or options.read_clear) and (options.follow or options.new):
        raise CommandError("the log cannot be followed and cleared at once; run `flux dmesg -c` first")
    return options


class _Printer:
    def __init__(self, options: argparse.Namespace) -> None:
        self._human = options.human
        self._delta = options.delta
        self._color = use_color(options.color)
        self._reference: datetime | None = None

    def format(self, line: str) -> str:
        if not (match := syslog.LINE.fullmatch(line)):
            return printable(line)
        priority, stamp, rank, source, text = match.groups()
        severity, style = _SEVERITIES[int(priority) >> 3 & 7]
        origin = self._paint(_YELLOW, f"{source}.{severity}[{rank}]")
        return f"{self._time(stamp)} {origin}: {self._paint(style, text)}"

    def _time(self, stamp: str) -> str:
        try:
            time = datetime.fromisoformat(stamp).astimezone()
        except (ValueError, OverflowError):  # any client can add to the log
            return self._paint(_GREEN, stamp)
        if not self._human:
            return self._paint(_GREEN, time.isoformat(timespec="microseconds").replace("+00:00", "Z"))
        reference = self._reference
        if reference is None or reference.timestamp() // 60 != time.timestamp() // 60:
            self._reference = time
            return self._paint(_BOLD + _GREEN, f"[{time:%b%d %H:%M}]")
        if self._delta:
            self._reference = time
        return self._paint(_GREEN, f"[{(time - reference).total_seconds():+11.6f}]")

    def _paint(self, style: str, text: str) -> str:
        return f"{style}{printable(text)}{_RESET}" if self._color else printable(text)
