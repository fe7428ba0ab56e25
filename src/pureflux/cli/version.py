"""flux version"""

import contextlib
import os

from pureflux import FLUX_CORE_VERSION, __version__
from pureflux.cli.parsing import Parser


def main(argv: list[str]) -> int:
    description = "Print the flux-core release that pureflux follows, and its own version."
    Parser("flux version", description, usage_status=1).parse_args(argv)
    print(f"commands:    \t\t{FLUX_CORE_VERSION}")
    print(f"libflux-core:\t\t{FLUX_CORE_VERSION}")
    if uri := os.environ.get("FLUX_URI"):
        from pureflux.client.attributes import get_attribute
        from pureflux.protocol.connection import Connection

        with contextlib.suppress(OSError), Connection(uri) as connection:
            print(f"broker:  \t\t{get_attribute(connection, 'version')}")
            print(f"FLUX_URI:\t\t{uri}")
    print(f"pureflux:\t\t{__version__}")
    return 0
