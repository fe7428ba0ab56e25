"""flux job last"""

import re

from pureflux.cli import jobid
from pureflux.cli.parsing import CommandError, Parser
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import History, JobIds


def main(argv: list[str]) -> int:
    parser = Parser("flux job last", "Print the IDs of your latest jobs, newest first.", usage_status=1)
    parser.add_argument(
        "slice",
        nargs="?",
        default="1",
        metavar="N|SLICE",
        help="how many (default 1), or a Python slice such as [::-1]",
    )
    wanted = parser.parse_args(argv).slice
    if re.fullmatch(r"[0-9]+", wanted):
        wanted = f"[:{wanted}]"
    elif not wanted.startswith("["):
        parser.error("give a number of jobs, or a slice such as [2:5]")
    with Connection() as connection:
        ids = connection.call("job-manager.history.get", History(wanted), JobIds).jobs
    if not ids:
        raise CommandError("job history is empty")
    print("\n".join(map(jobid.show, ids)))
    return 0
