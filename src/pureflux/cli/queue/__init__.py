"""flux queue"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "list": "list the queues, with their defaults and limits",
    "status": "say whether jobs are accepted and started",
    "disable": "refuse new jobs",
    "enable": "accept jobs again",
    "stop": "start no more jobs",
    "start": "start jobs again",
    "drain": "wait until every job has ended",
    "idle": "wait until no job runs or can",
}


def main(argv: list[str]) -> int:
    return dispatch("flux queue", __name__, COMMANDS, argv)
