"""flux job cancel"""

from pureflux.cli.cancel import main

__all__ = ["main"]
