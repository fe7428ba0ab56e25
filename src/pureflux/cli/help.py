"""flux help"""

from pureflux.cli.main import run


def main(argv: list[str]) -> int:
    return run([*(word for word in argv if word != "help"), "--help"])
