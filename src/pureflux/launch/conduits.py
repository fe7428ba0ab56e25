"""Pipes and pairs of sockets, made while the agent is idle, so that no start waits for them."""

import _socket
import contextlib
import ctypes
import os
import socket
from collections import deque
from collections.abc import Callable
from typing import Final

_PIPES_PER_TASK: Final = 3
_TASKS_IN_STOCK: Final = 4

#: Closing one never blocks, so unlike os.close this keeps the GIL, which takes longer to win back.
close_conduit: Final[Callable[[int], object]] = ctypes.PyDLL(None).close


class Conduits:
    """Any thread may take one."""

    def __init__(self) -> None:
        self._pipes: deque[tuple[int, int]] = deque()
        self._pairs: deque[tuple[socket.SocketType, socket.SocketType]] = deque()

    def pipe(self) -> tuple[int, int]:
        try:
            return self._pipes.pop()
        except IndexError:
            return os.pipe()

    def socket_pair(self) -> tuple[socket.SocketType, socket.SocketType]:
        try:
            return self._pairs.pop()
        except IndexError:
            return _socket.socketpair()  # the socket module's wrapper would double the cost

    def restock(self) -> None:
        with contextlib.suppress(OSError):  # out of descriptors, which the next start will report
            while len(self._pipes) < _PIPES_PER_TASK * _TASKS_IN_STOCK:
                self._pipes.append(os.pipe())
            while len(self._pairs) < _TASKS_IN_STOCK:
                self._pairs.append(_socket.socketpair())
