"""flux resource eventlog"""

import argparse
from collections.abc import Iterator

from pureflux.cli.job.events import EventPrinter, add_display_options, add_waiting_options, has_context
from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.text import with_color_spelled_out
from pureflux.client.resources import fetch_rank_status
from pureflux.formats import idset
from pureflux.formats.eventlog import Event
from pureflux.protocol.connection import Connection
from pureflux.protocol.resources import JournalEntries


def main(argv: list[str]) -> int:
    parser = Parser("flux resource eventlog", "Print what has happened to the nodes (RFC 44).")
    add_display_options(parser)
    parser.add_argument("-F", "--follow", action="store_true", help="go on as new events come")
    parser.add_argument("-w", "--wait", metavar="EVENT", help="go on until this event, such as offline")
    add_waiting_options(parser)
    parser.add_argument("-i", "--include", metavar="TARGETS", help="only the events of these ranks or hosts")
    options = parser.parse_args(with_color_spelled_out(argv))
    if not options.wait and (options.match_context or options.timeout is not None):
        raise CommandError("--match-context and --timeout need --wait")
    printer = EventPrinter(options)
    try:
        with Connection() as connection:
            for event in _events(connection, options):
                print(printer.format(event), flush=True)
                if event.name == options.wait and has_context(event, options.match_context):
                    break
    except TimeoutError:
        raise CommandError(f"timed out waiting for the event {options.wait!r}") from None
    return 0


def _events(connection: Connection, options: argparse.Namespace) -> Iterator[Event]:
    ranks = None
    if options.include is not None:
        ranks = fetch_rank_status(connection).R.find(options.include, strict=False)
    for entries in connection.stream("resource.journal", None, JournalEntries, timeout=options.timeout):
        if not (entries.events or options.follow or options.wait):
            return
        for event in entries.events:
            about = (event.context or {}).get("idset")
            if ranks is None or about is None or idset.decode(about) & ranks:
                yield event
