"""Receives signals together with who sent them."""

import signal
import threading
from collections.abc import Callable, Collection
from typing import Final

_SENT_BY_KERNEL: Final = 0x80


def receive_signals(signals: Collection[int], handle: Callable[[int, bool], None]) -> None:
    """Call `handle(signum, from_terminal)`, in another thread, for each of the signals that arrives.

    The caller has blocked them before starting any thread. Its children must unblock them.
    """

    def receive() -> None:
        while True:
            received = signal.sigwaitinfo(signals)
            handle(received.si_signo, received.si_code == _SENT_BY_KERNEL)

    threading.Thread(target=receive, name="signals", daemon=True).start()
