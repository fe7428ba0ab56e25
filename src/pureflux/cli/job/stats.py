"""flux job stats"""

import msgspec

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable_json
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    Parser(
        "flux job stats", "Print as JSON how many jobs have each state and result.", usage_status=1
    ).parse_args(argv)
    with Connection() as connection:
        counts = connection.call("job-list.job-stats", None, dict)
    print(printable_json(msgspec.json.encode(counts).decode()))
    return 0
