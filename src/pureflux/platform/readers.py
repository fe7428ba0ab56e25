"""Watches descriptors that come and go by the thousand, more cheaply than the loop's add_reader."""

import asyncio
import select
from collections.abc import Callable
from typing import Final

_EVENTS_PER_TURN: Final = 64


class Readers:
    """A callback may be called when there is nothing to read. Remove a descriptor before it is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], None]] = {}
        loop.add_reader(self._epoll.fileno(), self._dispatch)

    def add(self, descriptor: int, callback: Callable[[], None]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._callbacks[descriptor] = callback

    def remove(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def _dispatch(self) -> None:
        for descriptor, _ in self._epoll.poll(0, _EVENTS_PER_TURN):
            if callback := self._callbacks.get(descriptor):
                callback()
