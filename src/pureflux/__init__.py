"""The Flux resource manager in Python.

The commands and the wire protocol are public. The modules of this package are not, unless the manual
names them.
"""

__version__ = "0.1.0"

#: The flux-core release whose commands and messages pureflux follows.
FLUX_CORE_VERSION = "0.88.0"
