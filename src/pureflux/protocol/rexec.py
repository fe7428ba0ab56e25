"""Payloads of the subprocess server, `rexec` (RFC 42)."""

from typing import Annotated, Any, Final

from msgspec import Meta, Struct

STDOUT: Final = 1
STDERR: Final = 2
WRITE_CREDIT: Final = 8
WAITABLE: Final = 16

STDIO_FALLTHROUGH: Final = 1
NO_SETPGRP: Final = 2


class Command(Struct, frozen=True, omit_defaults=True):
    cmdline: Annotated[list[str], Meta(min_length=1)]
    #: If empty, the broker's own. FLUX_URI is always that of the broker.
    env: dict[str, str]
    opts: dict[str, str]
    channels: list[str]
    cwd: str | None = None
    label: Annotated[str, Meta(min_length=1)] | None = None
    #: RFC 42 has this optional, as `msgchans`, but flux-core requires it under this name.
    msgchan: list[Any] | None = None

    @classmethod
    def plain(
        cls, cmdline: list[str], env: dict[str, str], cwd: str | None = None, label: str | None = None
    ) -> "Command":
        return cls(cmdline, env, {}, [], cwd, label, [])


class Exec(Struct, frozen=True):
    """rexec.exec. A streaming RPC gets Reports until the process is over; any other gets only `started`."""

    cmd: Command
    flags: int = STDOUT | STDERR
    local_flags: int = 0


class Report(Struct, frozen=True, omit_defaults=True):
    """What has happened to a process: started, attached, add-credit, output or finished."""

    type: str
    pid: int | None = None
    #: Of `output`: the context of an RFC 24 data event.
    io: dict[str, Any] | None = None
    #: Of `add-credit`: how many more bytes each channel takes.
    channels: dict[str, int] | None = None
    #: Of `finished`: the wait status.
    status: int | None = None
    #: Of `attached`.
    cmd: Command | None = None


class Write(Struct, frozen=True):
    """rexec.write, which gets no response. `matchtag` is that of the rexec.exec request."""

    matchtag: int
    io: dict[str, Any]


class Target(Struct, frozen=True, omit_defaults=True):
    """rexec.wait. A label wins over the pid."""

    pid: int
    label: str | None = None


class Kill(Target, frozen=True, kw_only=True):
    """rexec.kill"""

    signum: int


class Attach(Target, frozen=True, kw_only=True):
    """rexec.attach, which streams Reports."""

    flags: int


class Waited(Struct, frozen=True):
    status: int
    #: The last of its output.
    output: list[dict[str, Any]]
