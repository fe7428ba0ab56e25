"""flux ping"""

import argparse
import contextlib
import math
import time
from typing import Final

from msgspec import Struct

from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.text import printable
from pureflux.client.attributes import get_attribute
from pureflux.formats import duration, hostlist, size
from pureflux.formats.errors import FormatError
from pureflux.protocol.connection import Connection
from pureflux.protocol.framing import MAX_MESSAGE_BYTES
from pureflux.protocol.message import NODEID_ANY, REQUEST, UPSTREAM, Message

#: Each response gives back all that its request had, so they can share a matchtag.
_MATCHTAG: Final = 1


class _Probe(Struct):
    seq: int
    pad: str
    sent: float


class _Echo(_Probe):
    rank: int
    route: str
    userid: int
    rolemask: int


class _Place(Struct):
    """The broker to which requests go."""

    name: str
    nodeid: int
    flags: int = 0
    note: str = ""


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with Connection() as connection:
        place, service = _resolve(connection, options.target, options.rank)
        print(printable(f"flux-ping {place.name}!{service}{place.note}"), flush=True)
        _exchange(connection, place, f"{service}.ping", options)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("flux ping", "Measure the round trip to a service or a broker.", usage_status=1)
    add = parser.add_argument
    add("-r", "--rank", help="the broker to ask: a rank, a host, any (the default) or upstream")
    add("-p", "--pad", metavar="SIZE", default="0", help="add this many bytes to each message, such as 4K")
    add("-i", "--interval", metavar="FSD", default="1", help="the time between requests (default: 1s)")
    add("-c", "--count", metavar="N", type=int, default=0, help="stop after N responses")
    add("-b", "--batch", action="store_true", help="send all requests before reading a response")
    add("-u", "--userid", action="store_true", help="show the credentials that the service saw")
    add("target", metavar="TARGET", help="SERVICE, RANK, HOST, RANK!SERVICE or HOST!SERVICE")
    options = parser.parse_args(argv)
    if options.count < 0:
        raise CommandError("--count must be 0 or more")
    if options.batch and not options.count:
        raise CommandError("--batch needs --count")
    try:
        options.interval = duration.decode(options.interval)
    except FormatError as error:
        raise CommandError(f"--interval: {error}") from None
    try:
        options.pad = size.decode(options.pad, "B")
    except FormatError as error:
        raise CommandError(f"--pad: {error}") from None
    if options.pad >= MAX_MESSAGE_BYTES:
        raise CommandError(f"--pad must be less than {size.encode(MAX_MESSAGE_BYTES)}, the largest message")
    return options


def _resolve(connection: Connection, target: str, where: str | None) -> tuple[_Place, str]:
    if "!" in target:
        if where is not None:
            raise CommandError("--rank and TARGET both name a broker; drop one")
        where, _, target = target.partition("!")
    if where is None:
        place = _find_place(connection, target)
        return (place, "broker") if place else (_Place("any", NODEID_ANY), target)
    if place := _find_place(connection, where):
        return place, target
    raise CommandError(f"{where!r} is no rank or host of this instance")


def _find_place(connection: Connection, name: str) -> _Place | None:
    if name == "any":
        return _Place(name, NODEID_ANY)
    if name == "upstream":
        return _Place(name, int(get_attribute(connection, "rank")), UPSTREAM)
    if name.isdecimal() and len(name) < len(str(NODEID_ANY)):
        return _Place(name, int(name))
    hosts = hostlist.expand(get_attribute(connection, "hostlist"))
    return _Place(name, hosts.index(name), note=f" (rank {hosts.index(name)})") if name in hosts else None


def _exchange(connection: Connection, place: _Place, topic: str, options: argparse.Namespace) -> None:
    count = options.count or math.inf
    pad = "p" * options.pad
    sent = answered = 0
    due = 0.0
    while answered < count:
        if sent < count and (now := time.monotonic()) >= due:
            connection.send(
                Message(REQUEST, topic, _Probe(sent, pad, now), place.flags, place.nodeid, _MATCHTAG)
            )
            sent += 1
            due = now + options.interval
        wait = max(due - time.monotonic(), 0) if sent < count else None
        if options.batch and wait is not None:
            time.sleep(min(wait, 1))
            continue
        with contextlib.suppress(TimeoutError):
            response = connection.receive(_MATCHTAG, timeout=wait)
            if response.number:
                where = "" if place.nodeid == NODEID_ANY else f"{place.name}!"
                raise CommandError(printable(f"{where}{topic}: {response.error().strerror}"))
            _report(topic, response.decode(_Echo), options.userid)
            answered += 1


def _report(topic: str, echo: _Echo, with_userid: bool) -> None:
    milliseconds = (time.monotonic() - echo.sent) * 1000
    credentials = f" userid={echo.userid} rolemask={echo.rolemask:#x}" if with_userid else ""
    line = f"{echo.rank}!{topic} pad={len(echo.pad)}{credentials} seq={echo.seq} time={milliseconds:.3f} ms"
    print(printable(f"{line} ({echo.route})"), flush=True)
