"""flux config builtin"""

import os

import pureflux
from pureflux.cli.config.common import config_parser
from pureflux.cli.parsing import CommandError


def main(argv: list[str]) -> int:
    parser = config_parser("builtin", "Print where pureflux is installed.")
    parser.add_argument("name", metavar="NAME", help="python_path: the folder that holds its Python packages")
    name = parser.parse_args(argv).name
    if name != "python_path":
        raise CommandError(f"{name} is invalid; pureflux has only python_path")
    print(os.path.dirname(os.path.dirname(pureflux.__file__)))
    return 0
