"""flux broker"""

from pureflux.cli import start


def main(argv: list[str]) -> int:
    return start.main(argv, "flux broker")
