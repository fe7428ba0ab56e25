"""flux overlay lookup"""

from pureflux.cli.overlay.common import overlay_parser
from pureflux.client.hosts import Hosts, is_idset
from pureflux.formats import idset
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = overlay_parser("lookup", "Turn ranks into hosts, or hosts into ranks.")
    parser.add_argument("target", metavar="TARGET", help="an idset or a hostlist")
    target = parser.parse_args(argv).target
    with Connection() as connection:
        hosts = Hosts(connection)
    ranks = hosts.ranks(target)
    print(hosts.hostlist(ranks) if is_idset(target) else idset.encode(ranks))
    return 0
