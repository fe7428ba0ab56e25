"""The ways in which brokers find each other. They import ZeroMQ, so each is loaded only when it is used."""

from collections.abc import Mapping

from pureflux.broker.overlay import Network
from pureflux.broker.topology import Topology
from pureflux.formats.errors import FormatError
from pureflux.instance.hardware import hostname
from pureflux.instance.plan import Plan


def find_network(plan: Plan, environment: Mapping[str, str]) -> tuple[Network, dict[int, int]]:
    """Return this broker's place, with its sockets bound and connecting, and the brokers that it forked."""
    hosts = plan.test_hosts
    size = len(hosts) if hosts else _pmi_size(environment)
    Topology.named(plan.config.tbon.topo or "binomial", 1)  # a bad name is refused at every size
    if size == 1:
        return Network(0, Topology(), {0: hosts[0] if hosts else hostname()}, "single"), {}
    if plan.cluster is not None or plan.config.fake_resources:
        raise FormatError(f"one broker plays all of a pretend cluster, but {size} were started")
    if hosts:
        from pureflux.instance.bootstrap import local

        return local.bootstrap(plan.config, hosts)
    from pureflux.instance.bootstrap import pmi

    return pmi.bootstrap(plan.config, environment), {}


def _pmi_size(environment: Mapping[str, str]) -> int:
    offered = all(environment.get(name, "").isdecimal() for name in ("PMI_FD", "PMI_RANK", "PMI_SIZE"))
    return int(environment["PMI_SIZE"]) if offered else 1
