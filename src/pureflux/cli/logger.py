"""flux logger"""

import os
import re
import sys
import time

from pureflux.cli.parsing import Parser
from pureflux.client.attributes import get_attribute
from pureflux.formats import syslog
from pureflux.protocol.connection import Connection
from pureflux.protocol.message import encode_text


def main(argv: list[str]) -> int:
    parser = Parser("flux logger", "Add a message to the broker's log.", usage_status=1)
    add = parser.add_argument
    add(
        "-s",
        "--severity",
        type=str.lower,
        choices=syslog.SEVERITIES,
        default="notice",
        help="default: notice",
    )
    add("-n", "--appname", metavar="NAME", default="logger", help="its source (default: logger)")
    add("words", metavar="MESSAGE", nargs="*", help="without one, each line of stdin is logged")
    options = parser.parse_intermixed_args(argv)
    if not re.fullmatch(r"[!-~]{1,48}", options.appname):
        parser.error("--appname takes up to 48 ASCII characters, with no space")
    severity = syslog.SEVERITIES.index(options.severity)
    with Connection() as connection:
        rank = int(get_attribute(connection, "rank"))
        for text in [" ".join(options.words)] if options.words else map(os.fsdecode, sys.stdin.buffer):
            for line in syslog.lines(severity, time.time(), rank, options.appname, os.getpid(), text):
                connection.perform("log.append", encode_text(line))
    return 0
