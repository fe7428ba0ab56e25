"""ssh:// URIs: the broker's socket on another host, reached through `flux relay` there."""

import errno
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
from typing import Final, NamedTuple

_ANSWER_SECONDS: Final = 60.0
_EXIT_SECONDS: Final = 2.0
_SYSTEM_PATH: Final = "/usr/local/bin:/usr/bin:/bin"
#: Ctrl-C is for the command, which may go on to use its connection.
_PAST_INTERRUPTS: Final = ("/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh")
# No name may start with a dash, which ssh would take for an option.
_URI: Final = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(?P<port>\d{1,5}))?"
    r"(?P<path>/[^\0\n]*)"
)


class Address(NamedTuple):
    user: str | None
    host: str
    port: str | None
    path: str

    @classmethod
    def parse(cls, uri: str) -> "Address":
        if not (match := _URI.fullmatch(uri)):
            raise OSError(errno.EINVAL, f"{uri!r} is not of the form ssh://[USER@]HOST[:PORT]/PATH")
        return cls(*match.groups())

    @property
    def needs_ssh(self) -> bool:
        here = self.host == os.uname().nodename and not self.user and not self.port
        return not here or "FLUX_SSH" in os.environ

    def command(self) -> list[str]:
        """ssh joins the words after the host into a line for the remote shell."""
        if given := os.environ.get("FLUX_SSH_RCMD"):
            flux = [given]
        else:
            ours = shutil.which("flux")
            path = f"{os.path.dirname(os.path.realpath(ours))}:{_SYSTEM_PATH}" if ours else _SYSTEM_PATH
            flux = ["env", shlex.quote(f"PATH={path}"), "flux"]
        return [
            os.environ.get("FLUX_SSH") or "ssh",
            *(("-p", self.port) if self.port else ()),
            "@".join(filter(None, (self.user, self.host.strip("[]")))),
            *flux,
            "relay",
            shlex.quote(self.path),
        ]


def connect(address: Address) -> socket.socket:
    """Return a socket whose other end is ssh, once the broker has admitted us. ssh ends when it is closed."""
    ours, theirs = socket.socketpair()
    command = address.command()
    with theirs:
        ssh = subprocess.Popen(
            [*_PAST_INTERRUPTS, *command],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.PIPE,
        )
    complaints: list[bytes] = []
    reaper = threading.Thread(target=lambda: complaints.append(ssh.communicate()[1]), daemon=True)
    reaper.start()
    ours.settimeout(_ANSWER_SECONDS)
    try:
        verdict = ours.recv(1)
    except TimeoutError:
        verdict = None
    except KeyboardInterrupt:
        ssh.terminate()
        raise
    if verdict == b"\0":
        ours.settimeout(None)
        return ours
    ours.close()
    if verdict != b"":
        ssh.terminate()
    reaper.join(_EXIT_SECONDS)
    if verdict is None:
        raise OSError(errno.ETIMEDOUT, f"{address.host} did not answer in {_ANSWER_SECONDS:g}s")
    if verdict:
        raise OSError(errno.EPROTO, f"the login on {address.host} prints text; make its shell start silently")
    lines = b"".join(complaints).decode(errors="replace").strip().splitlines()
    raise OSError(errno.ECONNREFUSED, lines[-1] if lines else f"{command[0]} ended with no answer")
