"""flux event sub"""

import itertools
import os
import sys

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable
from pureflux.protocol.broker import Subscription
from pureflux.protocol.connection import Connection
from pureflux.protocol.message import encode_payload


def main(argv: list[str]) -> int:
    parser = Parser("flux event sub", "Print events: the topic, a tab and the payload.", usage_status=1)
    parser.add_argument("-c", "--count", metavar="N", type=int, default=0, help="exit after N events")
    parser.add_argument("topics", metavar="TOPIC", nargs="*", help="how a topic starts (default: any)")
    options = parser.parse_intermixed_args(argv)
    if options.count < 0:
        parser.error("--count cannot be negative")
    with Connection() as connection:
        for topic in options.topics or [""]:
            connection.perform("event.subscribe", Subscription(topic))
        for _ in range(options.count) if options.count else itertools.count():
            event = connection.receive()
            fields = [event.topic, os.fsdecode(encode_payload(event.payload).removesuffix(b"\0"))]
            line = "\t".join(map(printable, fields) if sys.stdout.isatty() else fields)
            sys.stdout.buffer.write(os.fsencode(f"{line}\n"))
            sys.stdout.buffer.flush()
    return 0
