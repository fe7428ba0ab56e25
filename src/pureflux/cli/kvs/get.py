"""flux kvs get"""

import os
import sys

from pureflux.cli.kvs.common import kvs_parser, open_kvs


def main(argv: list[str]) -> int:
    parser = kvs_parser("get", "Print the value of each key.")
    parser.add_argument("-r", "--raw", action="store_true", help="print the bytes alone, with no newline")
    parser.add_argument("-l", "--label", action="store_true", help="print KEY= before each value")
    parser.add_argument("keys", nargs="+", metavar="KEY")
    options = parser.parse_intermixed_args(argv)
    kvs = open_kvs(options)
    for key in options.keys:
        output = (os.fsencode(f"{key}=") if options.label else b"") + kvs.get(key)
        if output and not options.raw:
            output = output.removesuffix(b"\0") + b"\n"  # C programs store strings with their NUL
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
    return 0
