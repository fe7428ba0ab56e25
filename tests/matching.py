"""Shorthand for the tests of the matcher."""

from pureflux.formats import shape
from pureflux.formats.jobspec import Jobspec
from pureflux.graph import cluster


def inventory(text, hosts=None):
    return cluster.inventory(shape.parse(text), hosts)


def jobspec(resources, **system):
    """A jobspec for a shape or a list of resources, with one task on its first slot."""
    resources = shape.parse(resources) if isinstance(resources, str) else resources
    task = {"command": ["true"], "slot": next(labels(resources)), "count": {"per_slot": 1}}
    return Jobspec({"version": 1, "resources": resources, "tasks": [task], "attributes": {"system": system}})


def labels(resources):
    for vertex in resources:
        if vertex["type"] == "slot":
            yield vertex["label"]
        yield from labels(vertex.get("with", ()))
