"""Pseudo-terminals."""

import os
import select
import termios
from typing import Final

_FIRST_SIZE: Final = 25, 80
_INPUT_FLAGS: Final = 0
_LOCAL_FLAGS: Final = 3
_CHARACTERS: Final = 6
#: Linux's IUTF8, with which erasing takes a whole character.
_UTF8_INPUT: Final = 0o40000


class Pty:
    """The task's side is held open too, so that reading `master` never fails while a task starts or ends."""

    def __init__(self, *, echo: bool) -> None:
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)
        modes = termios.tcgetattr(self.master)
        modes[_INPUT_FLAGS] |= _UTF8_INPUT
        if not echo:
            modes[_LOCAL_FLAGS] &= ~termios.ECHO
        termios.tcsetattr(self.master, termios.TCSANOW, modes)
        self.resize(*_FIRST_SIZE)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self.master, (rows, columns))

    def end_of_file_key(self) -> bytes:
        return bytes(termios.tcgetattr(self.master)[_CHARACTERS][termios.VEOF])

    def has_unread_input(self) -> bool:
        poll = select.poll()
        poll.register(self.slave, select.POLLIN)
        return bool(poll.poll(0))
