"""flux resource tree"""

import errno
from collections.abc import Iterator
from typing import Final

from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.resource.amounts import number
from pureflux.cli.text import printable
from pureflux.protocol.connection import Connection
from pureflux.protocol.reports import Branch, TreeOf

_LONGEST_NAMES: Final = 60


def main(argv: list[str]) -> int:
    parser = Parser("flux resource tree", "Draw the resource graph, with what is in use.")
    parser.add_argument("-i", "--include", metavar="TARGETS", help="only these ranks or hosts")
    options = parser.parse_args(argv)
    with Connection() as connection:
        try:
            root = connection.call("sched.resource-tree", TreeOf(options.include), Branch)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            raise CommandError("the tree comes from pureflux's scheduler, which is not running") from None
    print(f"cluster: {number(root.used)} of {number(root.total)} node{'s' * (root.total != 1)} in use")
    for line in _lines(root, ""):
        print(printable(line))
    return 0


def _lines(parent: Branch, indent: str) -> Iterator[str]:
    for position, branch in enumerate(parent.children, 1):
        last = position == len(parent.children)
        yield f"{indent}{'└──' if last else '├──'} {_label(branch)}"
        yield from _lines(branch, indent + ("    " if last else "│   "))


def _label(branch: Branch) -> str:
    total, used = number(branch.total), number(branch.used)
    if branch.unit is None:
        label = f"{total} {branch.type}"
    else:
        label = " ".join(filter(None, (str(total), branch.unit, branch.type)))
    if names := branch.names:
        label += f" ({names if len(names) <= _LONGEST_NAMES else names[:_LONGEST_NAMES] + '...'})"
    notes = ["down"] * branch.down + [f"{used} in use"] * bool(branch.used)
    return f"{label}: {', '.join(notes)}" if notes else label
