"""Receives signals together with who sent them."""

import signal
import threading
from collections.abc import Callable, Collection
from typing import Final

from pureflux.platform import processes

_SENT_BY_KERNEL: Final = 0x80


def receive_signals(signals: Collection[int], handle: Callable[[int, bool], None]) -> None:
    """Call `handle(signum, children_got_it)`, in another thread, for each of the signals that arrives.

    The caller has blocked them before starting any thread. Its children must unblock them.
    """

    def receive() -> None:
        while True:
            received = signal.sigwaitinfo(signals)
            handle(received.si_signo, _children_got(received))

    threading.Thread(target=receive, name="signals", daemon=True).start()


def _children_got(received: signal.struct_siginfo) -> bool:
    if received.si_code == _SENT_BY_KERNEL:
        # The terminal signals the whole process group, but sends a hang-up only to the session's leader.
        return received.si_signo != signal.SIGHUP
    # Slurm signals every process of a step, but it can single out a batch script.
    sender = processes.read_proc(received.si_pid, "cmdline")
    return sender.startswith(b"slurmstepd: [") and b".batch]" not in sender
