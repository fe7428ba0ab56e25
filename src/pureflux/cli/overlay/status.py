"""flux overlay status"""

import argparse
import re
import typing
from typing import Final

from pureflux.cli.overlay.common import add_timeout, one_rank, overlay_parser
from pureflux.cli.parsing import CommandError
from pureflux.cli.text import add_color_option, printable, use_color
from pureflux.client.hosts import Hosts
from pureflux.client.overlay import Finding, Survey
from pureflux.formats import duration
from pureflux.protocol.connection import Connection
from pureflux.protocol.overlay import Status

_COLORS: Final = {"lost": 31, "unknown": 31, "offline": 33}


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with Connection() as connection:
        hosts = Hosts(connection)
        rank = one_rank(hosts, options.rank)
        printer = _Printer(hosts, options)
        survey = Survey(connection, options.timeout)
        try:
            if options.wait:
                survey.await_status(rank, options.wait)
            if options.summary:
                print(survey.health(rank).status)
            else:
                printer.show(survey.tree(rank))
        except TimeoutError:
            what = f"become {options.wait}" if options.wait else "answered"
            raise CommandError(
                f"timed out: {hosts.name(rank)} has not {what} in {options.timeout:g}s"
            ) from None
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = overlay_parser("status", "Show the tree of brokers, and the state of each.")
    add = parser.add_argument
    add("-r", "--rank", default="0", help="show the tree from this rank down")
    add("-v", "--verbose", action="count", default=0, help="add the time in each state; twice, round trips")
    add_timeout(parser)
    add("--summary", action="store_true", help="print only the state of the whole tree")
    add("--down", action="store_true", help="leave out the parts that are full")
    add("--no-pretty", action="store_true", help="draw no lines")
    add("--no-ghost", action="store_true", help="leave out the brokers below one that is lost or offline")
    add("-H", "--highlight", metavar="TARGET", help="mark these ranks or hosts, and the way to them")
    add("-w", "--wait", metavar="STATE", choices=typing.get_args(Status), help="first wait for this state")
    add_color_option(parser, "-L")
    spelled = []
    for word in argv:
        level = re.fullmatch(r"(?:-v|--verbose=)([0-9])", word)
        spelled += ["-v"] * int(level[1]) if level else [word]
    return parser.parse_args(spelled)


class _Printer:
    def __init__(self, hosts: Hosts, options: argparse.Namespace) -> None:
        self._hosts = hosts
        self._options = options
        self._color = use_color(options.color)
        self._highlighted = hosts.ranks(options.highlight) if options.highlight else 0

    def show(self, finding: Finding, branch: str = "", indent: str = "") -> None:
        if not self._wanted(finding):
            return
        print(("" if self._options.no_pretty else branch) + self._describe(finding))
        for child in finding.children:
            last = child is finding.children[-1]
            self.show(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))

    def _wanted(self, finding: Finding) -> bool:
        if self._options.down and finding.status == "full":
            return False
        return finding.duration is not None or not self._options.no_ghost

    def _describe(self, finding: Finding) -> str:
        name, status = printable(f"{finding.rank} {self._hosts.names[finding.rank]}"), finding.status
        if self._highlighted and any(self._highlighted >> below.rank & 1 for below in finding.walk()):
            name = f"\x1b[01;34m{name}\x1b[0m" if self._color else f"<<{name}>>"
        if self._color and status in _COLORS:
            status = f"\x1b[{_COLORS[status]}m{status}\x1b[39m"
        words = [f"{name}: {status}"]
        if self._options.verbose and finding.duration is not None:
            words.append(f"for {duration.approximate(finding.duration, 6)}")
        if self._options.verbose > 1 and finding.round_trip is not None:
            words.append(f"({1000 * finding.round_trip:.3f} ms)")
        if finding.error:
            words.append(printable(finding.error))
        return " ".join(words)
