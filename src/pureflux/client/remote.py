"""The caller's side of the subprocess server (RFC 42): one command on many brokers."""

import errno
import os
from collections.abc import Callable

from pureflux.client.exchange import Exchange
from pureflux.formats import stdio
from pureflux.protocol import rexec
from pureflux.protocol.connection import Connection
from pureflux.protocol.message import Message


class RemoteProcess:
    """It ends with a `status` or an `error`, and then calls `on_end`. `on_output` gets a stream and bytes."""

    def __init__(
        self,
        rank: int,
        on_output: Callable[["RemoteProcess", str, bytes], None],
        on_end: Callable[["RemoteProcess"], None],
    ) -> None:
        self.rank = rank
        self.pid: int | None = None
        #: Its wait status. One that was left in the background has none.
        self.status: int | None = None
        self.error: OSError | None = None
        #: How many bytes its stdin takes now.
        self.credit = 0
        self._on_output = on_output
        self._on_end = on_end
        self._matchtag = 0

    def start(self, exchange: Exchange, order: rexec.Exec | rexec.Attach, *, streaming: bool) -> None:
        topic = "rexec.exec" if isinstance(order, rexec.Exec) else "rexec.attach"
        self._matchtag = exchange.request(topic, order, self._receive, streaming=streaming, nodeid=self.rank)

    def write(self, connection: Connection, data: bytes) -> None:
        """No data is the end of its input. `connection` is the one that started it."""
        self.credit -= len(data)
        context = stdio.data_context("stdin", str(self.rank), data, eof=not data)
        connection.notify("rexec.write", rexec.Write(self._matchtag, context), nodeid=self.rank)

    def signal(self, connection: Connection, signum: int) -> None:
        """It has a pid. The response is left unread."""
        connection.request("rexec.kill", rexec.Kill(self.pid or 0, signum=int(signum)), nodeid=self.rank)

    def _receive(self, response: Message) -> None:
        if response.number == errno.ENODATA:
            if self.status is None:
                self.error = OSError(errno.EPROTO, os.strerror(errno.EPROTO))
        elif response.number:
            self.error = response.error()
        else:
            report = response.decode(rexec.Report)
            self.pid = self.pid or report.pid
            self.credit += (report.channels or {}).get("stdin", 0)
            if report.type == "finished":
                self.status = report.status
            elif report.io:
                self._on_output(self, report.io["stream"], stdio.data_of(report.io))
        if response.final:
            self._on_end(self)
