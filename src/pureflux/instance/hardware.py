"""What an instance schedules: this machine, or a pretend cluster."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from pureflux.formats import document, shape
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.instance.config import FakeResources
from pureflux.platform.discovery import Machine, discover


class Hardware(Struct, frozen=True):
    resources: ResourceSet
    #: None for a pretend cluster.
    machine: Machine | None = None


def hostname() -> str:
    return os.uname().nodename


def choose(described: str | None, fake: FakeResources | None, environment: Mapping[str, str]) -> Hardware:
    """`described` is the value of --cluster."""
    if described is not None and fake:
        raise FormatError("give either --cluster or fake-resources, not both")
    if described is not None:
        return Hardware(_described(described))
    if fake:
        return Hardware(_fake(fake))
    machine = discover(environment)
    return Hardware(cluster.inventory(machine.shape(), [hostname()]), machine)


def _described(text: str) -> ResourceSet:
    try:
        if os.path.exists(text) or text.endswith((".json", ".yaml", ".yml")):
            return cluster.from_document(document.load(Path(text).read_bytes()))
        return cluster.inventory(shape.parse(text))
    except FormatError as error:
        raise FormatError(f"--cluster: {error}") from None


def _fake(fake: FakeResources) -> ResourceSet:
    inside = {"core": fake.cores_per_node, "gpu": fake.gpus_per_node}
    parts = [{"type": kind, "count": count} for kind, count in inside.items() if count]
    nodes = [{"type": "node", "count": fake.nnodes, "with": parts}]
    try:
        ranks = range(cluster.inventory(nodes).nnodes)  # which refuses an absurd size before it is named
        return cluster.inventory(nodes, [f"{fake.host_prefix}{rank}" for rank in ranks])
    except FormatError as error:
        raise FormatError(f"fake-resources: {error}") from None
