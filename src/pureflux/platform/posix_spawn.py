"""The C library's posix_spawn. Unlike os.posix_spawn it can change directory, and lets other threads run."""

import ctypes
import os
from collections.abc import Sequence
from typing import Final

_SET_SIGNAL_DEFAULTS: Final = 0x04
_SET_SIGNAL_MASK: Final = 0x08
_SET_SESSION: Final = 0x80
_SIGNAL_SET_BYTES: Final = 128

#: Larger than any C library's posix_spawnattr_t and posix_spawn_file_actions_t.
_Opaque: Final = ctypes.c_uint64 * 64
_holding_gil: Final = ctypes.PyDLL(None)
_posix_spawn: Final = ctypes.CDLL(None).posix_spawn
_add_closefrom: Final = getattr(_holding_gil, "posix_spawn_file_actions_addclosefrom_np", None)

#: The number that a child has its extra descriptor under: above those that shell scripts use.
EXTRA_DESCRIPTOR: Final = 18

#: False before glibc 2.29.
AVAILABLE: Final = hasattr(_holding_gil, "posix_spawn_file_actions_addchdir_np")


def _new_session_with_default_signals() -> "ctypes.Array[ctypes.c_uint64]":
    attributes = _Opaque()
    _holding_gil.posix_spawnattr_init(attributes)
    _holding_gil.posix_spawnattr_setsigdefault(attributes, b"\xff" * _SIGNAL_SET_BYTES)
    _holding_gil.posix_spawnattr_setsigmask(attributes, bytes(_SIGNAL_SET_BYTES))
    _holding_gil.posix_spawnattr_setflags(attributes, _SET_SIGNAL_DEFAULTS | _SET_SIGNAL_MASK | _SET_SESSION)
    return attributes


_ATTRIBUTES: Final = _new_session_with_default_signals()


def spawn(
    program: bytes,
    argv: Sequence[bytes],
    environment: Sequence[bytes],
    cwd: bytes,
    stdio: Sequence[int],
    extra: int | None = None,
) -> int:
    """Start a session, and return its pid. The descriptors `stdio` and `extra` must all be above 2."""
    libc, actions, pid = _holding_gil, _Opaque(), ctypes.c_int()
    libc.posix_spawn_file_actions_init(actions)
    try:
        errnum = (
            libc.posix_spawn_file_actions_adddup2(actions, stdio[0], 0)
            or libc.posix_spawn_file_actions_adddup2(actions, stdio[1], 1)
            or libc.posix_spawn_file_actions_adddup2(actions, stdio[2], 2)
            or (extra and libc.posix_spawn_file_actions_adddup2(actions, extra, 3))
            # Else a child that hangs before its program starts would hold the pipes of all other tasks.
            or (_add_closefrom and _add_closefrom(actions, 4 if extra else 3))
            or (extra and libc.posix_spawn_file_actions_adddup2(actions, 3, EXTRA_DESCRIPTOR))
            or (extra and libc.posix_spawn_file_actions_addclose(actions, 3))
            or libc.posix_spawn_file_actions_addchdir_np(actions, cwd)
            or _posix_spawn(
                ctypes.byref(pid), program, actions, _ATTRIBUTES, _array(argv), _array(environment)
            )
        )
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    if errnum:
        raise OSError(errnum, os.strerror(errnum))
    return pid.value


def _array(strings: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    array = (ctypes.c_char_p * (len(strings) + 1))()
    array[:-1] = list(strings)
    return array
