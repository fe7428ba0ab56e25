"""flux job id"""

import sys

from pureflux.cli import jobid
from pureflux.cli.parsing import Parser
from pureflux.formats import fluid


def main(argv: list[str]) -> int:
    parser = Parser("flux job id", "Convert job IDs to another form. No instance is needed.", usage_status=1)
    parser.add_argument("ids", nargs="*", metavar="JOBID", help="by default, the lines of standard input")
    parser.add_argument(
        "-t",
        "--to",
        type=str.lower,
        choices=fluid.FORMS,
        default="dec",
        metavar="FORM",
        help=f"one of {', '.join(fluid.FORMS)} (default dec)",
    )
    options = parser.parse_intermixed_args(argv)
    form = jobid.FORM if options.to == "f58" else options.to
    for text in options.ids or filter(None, (line.removeprefix("\ufeff").strip() for line in sys.stdin)):
        print(fluid.encode(jobid.parse(text), form))
    return 0
