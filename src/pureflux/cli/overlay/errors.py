"""flux overlay errors"""

from pureflux.cli.overlay.common import add_timeout, overlay_parser
from pureflux.cli.text import printable
from pureflux.client.hosts import Hosts
from pureflux.client.overlay import Survey
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = overlay_parser("errors", "Say why brokers were lost or refused.")
    add_timeout(parser)
    options = parser.parse_args(argv)
    with Connection() as connection:
        hosts = Hosts(connection)
        root = Survey(connection, options.timeout).tree(0)
    ranks_by_error: dict[str, int] = {}
    for finding in root.walk():
        if error := finding.error or (finding.status == "lost" and "lost parent"):
            ranks_by_error[error] = ranks_by_error.get(error, 0) | 1 << finding.rank
    for error, ranks in ranks_by_error.items():
        print(printable(f"{hosts.hostlist(ranks)}: {error}"))
    return 0
