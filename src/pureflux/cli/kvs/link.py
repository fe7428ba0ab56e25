"""flux kvs link"""

from pureflux.cli.kvs.common import commit, kvs_parser, open_kvs
from pureflux.client.kvs import link
from pureflux.protocol.kvs import Target


def main(argv: list[str]) -> int:
    parser = kvs_parser("link", "Make KEY a symbolic link to TARGET, which need not exist.", commits=True)
    parser.add_argument("-T", "--target-namespace", metavar="NAME", help="the namespace of TARGET")
    parser.add_argument("target", metavar="TARGET")
    parser.add_argument("key", metavar="KEY")
    options = parser.parse_args(argv)
    commit(open_kvs(options), options, [link(options.key, Target(options.target, options.target_namespace))])
    return 0
