"""flux kvs mkdir"""

from pureflux.cli.kvs.common import commit, kvs_parser, open_kvs
from pureflux.client.kvs import mkdir


def main(argv: list[str]) -> int:
    parser = kvs_parser("mkdir", "Make each key an empty directory, whatever it held.", commits=True)
    parser.add_argument("keys", nargs="+", metavar="KEY")
    options = parser.parse_intermixed_args(argv)
    commit(open_kvs(options), options, [mkdir(key) for key in options.keys])
    return 0
