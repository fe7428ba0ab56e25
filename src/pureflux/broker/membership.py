"""Which brokers, from this one down, are online."""

import asyncio
from collections.abc import Callable


class Membership:
    def __init__(self) -> None:
        #: The mask of the ranks whose services are up.
        self.online = 0
        #: The mask of the ranks that went without saying so, and have not come back.
        self.lost = 0
        #: What brokers said of themselves as they came online, and the mask of those that said each thing.
        self.descriptions: dict[str, int] = {}
        #: Each is called at once with the masks of the ranks that have come and gone.
        self.watchers: list[Callable[[int, int], None]] = []
        self._changed = asyncio.Event()

    def update(self, among: int, online: int, lost: int, descriptions: dict[str, int]) -> None:
        """Replace what is known of the ranks in `among`."""
        before = self.online
        self.online = before & ~among | online & among
        self.lost = self.lost & ~among | lost & among
        for description, ranks in descriptions.items():
            self.descriptions = {
                text: rest for text, old in self.descriptions.items() if (rest := old & ~ranks)
            }
            self.descriptions[description] = self.descriptions.get(description, 0) | ranks
        self._changed.set()
        self._changed.clear()
        for watcher in list(self.watchers):
            watcher(self.online & ~before, before & ~self.online)

    async def change(self) -> None:
        await self._changed.wait()
