"""flux start"""

import argparse

from pureflux.cli.parsing import CommandError, Parser

_EXAMPLES = """\
examples:
  flux start                                  a shell in a new instance
  flux start -Sstatedir=state ./campaign.sh   keep jobs and their records across restarts
  flux start --cluster='node=8/[core=32;gpu=4]' flux resource list
"""


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if options.test_size not in (None, 1):
        raise CommandError(
            "an instance has one broker; for several nodes on one machine, use --cluster=node=N/core=M"
        )
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    attributes = dict(map(_attribute, options.setattr))

    from pureflux.instance import config, run

    return run.run(
        run.Plan(command, config.load(options.config_path, options.conf), options.cluster, attributes)
    )


def _parser() -> Parser:
    description = "Start an instance, run COMMAND (or a shell) in it, and exit with its status."
    parser = Parser("flux start", description, epilog=_EXAMPLES, usage_status=1)
    add = parser.add_argument
    add("-S", "--setattr", metavar="ATTR=VAL", action="append", default=[], help="set a broker attribute")
    add("-c", "--config-path", metavar="PATH", help="read a TOML or JSON file, or a folder of *.toml")
    add(
        "--conf",
        metavar="VALUE",
        action="append",
        default=[],
        help="change it: KEY=VAL, a file, TOML or JSON",
    )
    add("--cluster", metavar="SHAPE", help="schedule a pretend cluster: a shape, or an R or JGF file")
    add("-s", "--test-size", metavar="N", type=int, help="the number of brokers, which must be 1")
    add("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the initial program and its arguments")
    return parser


def _attribute(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise CommandError(f"--setattr takes ATTR=VAL, not {text!r}")
    return name, value
