"""The hosts of an instance's brokers."""

from pureflux.client.attributes import get_attribute
from pureflux.formats import hostlist, idset
from pureflux.formats.errors import FormatError, shown
from pureflux.protocol.connection import Connection


class Hosts:
    def __init__(self, connection: Connection) -> None:
        #: By rank.
        self.names = hostlist.expand(get_attribute(connection, "hostlist"))

    def name(self, rank: int) -> str:
        return f"{self.names[rank]} (rank {rank})"

    def hostlist(self, ranks: int) -> str:
        return hostlist.compress([self.names[rank] for rank in idset.ids(ranks)])

    def ranks(self, target: str) -> int:
        """The mask of an idset, or of the first broker on each host of a hostlist."""
        if is_idset(target):
            ranks = idset.decode(target)
            if beyond := ranks >> len(self.names) << len(self.names):
                raise FormatError(f"rank {idset.encode(beyond)} is not a valid rank in this instance")
            return ranks
        first = {name: rank for rank, name in reversed(list(enumerate(self.names)))}
        try:
            return idset.from_ids(first[name] for name in hostlist.expand(target))
        except KeyError as error:
            raise FormatError(f"host {shown(error.args[0])} not found in this instance") from None


def is_idset(target: str) -> bool:
    return not target.strip("0123456789,-[]")
