"""Brokers that a launcher started together find each other through its PMI-1 server (RFC 13)."""

import base64
import contextlib
import errno
import socket
from collections.abc import Iterator, Mapping
from typing import Final

import msgspec

from pureflux.broker.overlay import Network
from pureflux.broker.security import Curve
from pureflux.formats import duration, pmi
from pureflux.instance.bootstrap import common
from pureflux.instance.config import Config
from pureflux.instance.hardware import hostname
from pureflux.platform import network

_LONGEST_LINE: Final = 1 << 16


class _Card(msgspec.Struct, array_like=True):
    host: str
    locality: str
    identity: str


class PmiClient:
    def __init__(self, stream: socket.socket, name: str) -> None:
        self._stream = stream
        self._lines = stream.makefile("rb")
        self._name = name
        self._call("init", pmi_version=1, pmi_subversion=1)
        self._kvs = self._call("get_my_kvsname").get("kvsname", "")

    def put(self, key: str, value: bytes) -> None:
        # Servers differ on which characters a value may hold; all take these.
        self._call("put", kvsname=self._kvs, key=key, value=base64.b16encode(value).decode())

    def get(self, key: str) -> bytes:
        return base64.b16decode(self._call("get", kvsname=self._kvs, key=key).get("value", ""))

    def barrier(self) -> None:
        self._call("barrier_in")

    def finalize(self) -> None:
        self._call("finalize")
        self._lines.close()

    def _call(self, command: str, **fields: object) -> dict[str, str]:
        try:
            self._stream.sendall(pmi.encode(command, **fields))
            line = self._lines.readline(_LONGEST_LINE)
        except TimeoutError:
            why = f"no answer in {self._stream.gettimeout():g}s; did every task start `flux start`?"
            raise self._failure(errno.ETIMEDOUT, command, why) from None
        except OSError as error:
            raise self._failure(errno.EIO, command, error.strerror or str(error)) from None
        reply = pmi.decode(line)
        if not line or reply.get("rc", "0") != "0":
            why = reply.get("msg", "it was refused") if line else "the launcher closed the connection"
            raise self._failure(errno.EPROTO, command, why)
        return reply

    def _failure(self, errnum: int, command: str, why: str) -> OSError:
        return OSError(errnum, f"{self._name}: PMI {command} failed: {why}")


def bootstrap(config: Config, environment: Mapping[str, str]) -> Network:
    rank, size = int(environment["PMI_RANK"]), int(environment["PMI_SIZE"])
    found = Network(rank, common.topology_for(config.tbon, size), {rank: hostname()}, "simple")
    with _connected(environment, found.name(rank), duration.decode(config.broker.quorum_timeout)) as client:
        _exchange(client, found, config, environment)
    return found


@contextlib.contextmanager
def _connected(environment: Mapping[str, str], name: str, seconds: float) -> Iterator[PmiClient]:
    try:
        stream = socket.socket(fileno=int(environment["PMI_FD"]))
    except OSError as error:
        text = f"{name}: PMI_FD={environment['PMI_FD']} is no socket; unset PMI_FD to start an instance alone"
        raise OSError(error.errno, text) from None
    with stream:
        stream.settimeout(seconds if 0 < seconds < float("inf") else None)
        client = PmiClient(stream, name)
        yield client
        client.finalize()


def _exchange(client: PmiClient, found: Network, config: Config, environment: Mapping[str, str]) -> None:
    rank, topology = found.rank, found.topology
    mechanism = Curve.generate()
    transport = found.transport = common.transport_for(config.tbon, mechanism)
    ours = _Card(hostname(), network.locality(), mechanism.identity)
    client.put(f"flux.card.{rank}", msgspec.msgpack.encode(ours))
    client.barrier()

    parent, children = topology.parent(rank), topology.children(rank)
    wanted = range(topology.size) if parent is None else (parent, *children)
    cards = {peer: msgspec.msgpack.decode(client.get(f"flux.card.{peer}"), type=_Card) for peer in wanted}
    found.hosts.update((peer, card.host) for peer, card in cards.items())
    if children:
        mechanism.known.update(cards[child].identity for child in children)
        local = not config.tbon.prefertcp and all(
            cards[child].locality == ours.locality for child in children
        )
        endpoint = common.new_local_endpoint() if local else common.new_tcp_endpoint(config.tbon, environment)
        client.put(f"flux.endpoint.{rank}", transport.bind(endpoint).encode())
    client.barrier()

    if parent is not None:
        transport.connect(client.get(f"flux.endpoint.{parent}").decode(), cards[parent].identity)
