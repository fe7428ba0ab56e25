"""Job IDs as commands print and read them."""

import locale
import os
from typing import Final

from pureflux.formats import fluid

#: F58 starts with ƒ where the locale can show it, and otherwise with f.
FORM: Final = (
    "f58" if locale.getencoding() == "UTF-8" and "FLUX_F58_FORCE_ASCII" not in os.environ else "f58plain"
)


def show(id: int) -> str:
    return fluid.encode(id, FORM)


def parse(text: str) -> int:
    """Read an ID in any of its encodings."""
    return fluid.decode(text)
