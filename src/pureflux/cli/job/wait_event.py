"""flux job wait-event"""

import argparse

import msgspec

from pureflux.cli.job.events import EventPrinter, event_parser, naming_what_is_missing
from pureflux.cli.job_arguments import timeout_argument
from pureflux.cli.parsing import CommandError
from pureflux.cli.text import printable, with_color_spelled_out
from pureflux.client.records import watch_events
from pureflux.formats.eventlog import Event
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    options = _parse(argv)
    name = printable(options.event)
    with Connection() as connection, naming_what_is_missing(options):
        try:
            if not _wait(connection, options):
                raise CommandError(f"event '{name}' never received")
        except TimeoutError:
            raise CommandError(f"wait-event timeout on event '{name}'") from None
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = event_parser("wait-event", "Wait for an event of a job, and print it.")
    add = parser.add_argument
    add("event", metavar="EVENT", help="the event's name, such as start or clean")
    add("-t", "--timeout", type=timeout_argument, metavar="DURATION", help="fail after this long")
    add(
        "-m",
        "--match-context",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="require this in the event's context",
    )
    add("-c", "--count", type=int, default=1, metavar="N", help="wait for the Nth such event")
    add("-q", "--quiet", action="store_true", help="do not print the event")
    add("-v", "--verbose", action="store_true", help="print the events before it too")
    add("-W", "--waitcreate", action="store_true", help="wait for the eventlog, if it does not exist yet")
    options = parser.parse_args(with_color_spelled_out(argv))
    if options.count < 1:
        raise CommandError("count must be > 0")
    if not all("=" in test for test in options.match_context):
        raise CommandError("must specify a context test as key=value")
    return options


def _wait(connection: Connection, options: argparse.Namespace) -> bool:
    printer = EventPrinter(options)
    left = options.count
    for event in watch_events(
        connection, options.job.id, options.path, wait_create=options.waitcreate, timeout=options.timeout
    ):
        left -= event.name == options.event and all(_has(event, test) for test in options.match_context)
        if options.verbose if left else not options.quiet:
            print(printer.format(event), flush=True)
        else:
            printer.skip(event)
        if not left:
            return True
    return False


def _has(event: Event, test: str) -> bool:
    """The value may be written as JSON, and a string also without its quotes."""
    key, _, wanted = test.partition("=")
    context = event.context or {}
    return key in context and wanted in (context[key], msgspec.json.encode(context[key]).decode())
