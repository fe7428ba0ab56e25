"""Text on its way to a terminal."""

import argparse
import os
import re
import sys
from typing import Final

# Control characters, line separators, the marks that reorder text, and bytes that were not UTF-8.
_UNSAFE: Final = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Return `text` with each character that a terminal would act on written as an escape, such as \\x1b."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


def add_color_option(parser: argparse.ArgumentParser, *short: str) -> None:
    parser.add_argument(
        *short,
        "--color",
        nargs="?",
        const="always",
        choices=("always", "never", "auto"),
        metavar="WHEN",
        help="color the output: always, never or auto (the default)",
    )


def use_color(when: str | None) -> bool:
    """Decide on the value of --color."""
    if when is None and os.environ.get("NO_COLOR"):
        return False
    return when == "always" or (when != "never" and sys.stdout.isatty())
