"""The broker's attributes."""

import errno

from pureflux.protocol.broker import AttrName, AttrValue
from pureflux.protocol.connection import Connection


def get_attribute(connection: Connection, name: str) -> str:
    try:
        return connection.call("attr.get", AttrName(name), AttrValue).value
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "no such attribute; `flux lsattr` lists them", name) from None
