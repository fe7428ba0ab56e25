"""What the overlay commands share."""

import math

from pureflux.cli.job_arguments import timeout_argument
from pureflux.cli.parsing import CommandError, Parser
from pureflux.client.hosts import Hosts


def overlay_parser(name: str, description: str) -> Parser:
    return Parser(f"flux overlay {name}", description, usage_status=1)


def add_timeout(parser: Parser) -> None:
    def seconds(text: str) -> float | None:
        return limit if 0 < (limit := timeout_argument(text)) < math.inf else None

    summary = "how long a broker has to answer (default: 2s; 0: for ever)"
    parser.add_argument("-t", "--timeout", metavar="FSD", type=seconds, default=2.0, help=summary)


def one_rank(hosts: Hosts, target: str) -> int:
    ranks = hosts.ranks(target)
    if ranks.bit_count() != 1:
        raise CommandError(f"{target!r} must be one rank or host")
    return ranks.bit_length() - 1
