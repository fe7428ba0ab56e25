"""What `flux queue status`, `start` and `stop` share."""

import argparse

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import AllocQuery, QueueName, QueueNames, QueueStart, QueueStatus


def queue_parser(command: str, description: str) -> Parser:
    parser = Parser(f"flux queue {command}", description)
    parser.add_argument("queue", nargs="?", metavar="QUEUE", help="a queue's name, where queues have names")
    parser.add_argument("-v", "--verbose", action="store_true", help="also count waiting and running jobs")
    return parser


def switch_parser(command: str, description: str) -> Parser:
    parser = queue_parser(command, description)
    parser.add_argument("-a", "--all", action="store_true", help=f"{command} every queue")
    parser.add_argument("--quiet", action="store_true", help="print only errors")
    return parser


def switch(request: QueueStart, options: argparse.Namespace) -> int:
    with Connection() as connection:
        connection.perform("job-manager.queue-start", request)
        if not options.quiet:
            print_status(connection, options, with_submission=False)
    return 0


def print_status(connection: Connection, options: argparse.Namespace, *, with_submission: bool) -> None:
    names = (
        [options.queue]
        if options.queue
        else connection.call("job-manager.queue-list", None, QueueNames).queues
    )
    for name in names or [None]:
        status = connection.call("job-manager.queue-status", QueueName(name), QueueStatus)
        if with_submission:
            _say(
                name,
                "Job submission is " + ("enabled" if status.enable else "disabled"),
                status.disable_reason,
            )
        _say(name, "Scheduling is " + ("started" if status.start else "stopped"), status.stop_reason)
    if options.verbose:
        counts = connection.call("job-manager.alloc-query", None, AllocQuery)
        print(f"{counts.queue_length} alloc requests queued")
        print(f"{counts.alloc_pending} alloc requests pending to scheduler")
        print(f"{counts.running} running jobs")


def _say(queue: str | None, state: str, reason: str | None) -> None:
    print(printable(": ".join(filter(None, (queue, state, reason)))))
