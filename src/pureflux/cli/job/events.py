"""What the commands that print eventlogs share: their options, and events as text."""

import argparse
import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import msgspec

from pureflux.cli.conversions import local_time
from pureflux.cli.job_arguments import JobArgument, timeout_argument
from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.text import add_color_option, printable, printable_json, use_color
from pureflux.formats.eventlog import Event

MAIN_LOG: Final = "eventlog"

_PATHS: Final = {"exec": "guest.exec.eventlog", "output": "guest.output", "input": "guest.input"}
_BOLD, _RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _GRAY = (
    f"\x1b[{code}m" for code in (1, 31, 32, 33, 34, 35, 37)
)
_RESET: Final = "\x1b[0m"


def event_parser(command: str, description: str) -> Parser:
    parser = Parser(f"flux job {command}", description, usage_status=1)
    parser.add_argument("job", type=JobArgument, metavar="JOBID")
    add_display_options(parser)
    parser.add_argument(
        "-p",
        "--path",
        type=lambda path: _PATHS.get(path, path),
        default=MAIN_LOG,
        help="read another of the job's eventlogs: exec, output, input, or its key",
    )
    return parser


def add_display_options(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "-f", "--format", type=str.lower, choices=("text", "json"), default="text", help="how to print events"
    )
    add(
        "-T",
        "--time-format",
        type=str.lower,
        choices=("raw", "iso", "offset", "human"),
        default="raw",
        metavar="FORMAT",
        help="how to print times: raw, iso, offset or human",
    )
    add("-H", "--human", action="store_true", help="print each minute once, and offsets from it")
    add_color_option(parser, "-L")


def add_waiting_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-t", "--timeout", type=timeout_argument, metavar="DURATION", help="fail after this long")
    add(
        "-m",
        "--match-context",
        type=_context_test,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="require this in the event's context",
    )


def _context_test(text: str) -> tuple[str, str]:
    key, equals, wanted = text.partition("=")
    if not equals:
        raise CommandError("must specify a context test as key=value")
    return key, wanted


def has_context(event: Event, tests: list[tuple[str, str]]) -> bool:
    """A value may be written as JSON, and a string also without its quotes."""
    context = event.context or {}
    return all(
        key in context and wanted in (context[key], msgspec.json.encode(context[key]).decode())
        for key, wanted in tests
    )


@contextmanager
def naming_what_is_missing(options: argparse.Namespace) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise
        missing = f"job {options.job}" if options.path == MAIN_LOG else f"eventlog path {options.path}"
        raise CommandError(printable(f"{missing} not found")) from None


class EventPrinter:
    def __init__(self, options: argparse.Namespace) -> None:
        self._json = options.format == "json" and not options.human
        self._times = "human" if options.human else options.time_format
        self._color = use_color(options.color)
        self._first: float | None = None
        self._last_dated: float | None = None

    def skip(self, event: Event) -> None:
        """Offsets count from the first event, even if it is not printed."""
        self._first = self._first or event.timestamp

    def format(self, event: Event) -> str:
        self.skip(event)
        if self._json:
            return _json(event)
        name = self._paint(_BOLD + _RED if event.name == "exception" else _YELLOW, printable(event.name))
        words = [self._time(event.timestamp), name]
        for key, value in (event.context or {}).items():
            style = _GRAY if type(value) in (int, float) else _MAGENTA
            words.append(f"{self._paint(_BLUE, printable(key))}={self._paint(style, _json(value))}")
        return " ".join(words)

    def _time(self, timestamp: float) -> str:
        if self._times == "human":
            if self._last_dated and self._last_dated // 60 == timestamp // 60:
                return self._paint(_GREEN, f"[{timestamp - self._last_dated:+11.6f}]")
            self._last_dated = timestamp
            return self._paint(_BOLD + _GREEN, f"[{local_time(timestamp, '%b%d %H:%M')}]")
        if self._times == "iso":
            return self._paint(_GREEN, _iso_8601(timestamp))
        origin = self._first if self._times == "offset" else 0
        return self._paint(_GREEN, f"{timestamp - (origin or 0):.6f}")

    def _paint(self, style: str, text: str) -> str:
        return f"{style}{text}{_RESET}" if self._color else text


def _json(value: object) -> str:
    return printable_json(msgspec.json.encode(value).decode())


def _iso_8601(timestamp: float) -> str:
    zone = local_time(timestamp, "%z")
    zone = "Z" if zone == "+0000" else f"{zone[:3]}:{zone[3:]}"
    return f"{local_time(timestamp)}.{int(timestamp % 1 * 1e6):06}{zone}"
