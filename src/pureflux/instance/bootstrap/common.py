"""What the ways of bootstrapping share."""

import os
from collections.abc import Mapping
from typing import Final

from pureflux.broker.security import Curve, Gssapi, Mechanism
from pureflux.broker.topology import Topology
from pureflux.broker.transport import Transport
from pureflux.formats import duration
from pureflux.instance.config import Tbon
from pureflux.platform import network

DEFAULT_TOPOLOGY: Final = "kary:32"


def topology_for(tbon: Tbon, size: int) -> Topology:
    return Topology.named(tbon.topo or DEFAULT_TOPOLOGY, size)


def mechanism_for(tbon: Tbon) -> Mechanism:
    return Gssapi(tbon.gssapi_principal) if tbon.security == "gssapi" else Curve.generate()


def transport_for(tbon: Tbon, mechanism: Mechanism, *, ipv6: bool = False) -> Transport:
    return Transport(mechanism, duration.decode(tbon.tcp_user_timeout), ipv6=ipv6)


def new_local_endpoint() -> str:
    """An abstract socket, which has no file to remove and no path to be too long."""
    return f"ipc://@flux-{os.urandom(16).hex()}"


def interface_hint(tbon: Tbon, environment: Mapping[str, str]) -> str:
    by_name = "hostname" if "FLUX_IPADDR_HOSTNAME" in environment else None
    return tbon.interface_hint or environment.get("FLUX_IPADDR_INTERFACE") or by_name or "default-route"


def new_tcp_endpoint(tbon: Tbon, environment: Mapping[str, str]) -> str:
    return f"tcp://{network.address_for(interface_hint(tbon, environment))}:*"
