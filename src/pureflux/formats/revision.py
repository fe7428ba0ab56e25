"""Changes to a jobspec, as the event jobspec-update has them (RFC 21): values under dotted keys."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.limits import MAX_NESTING
from pureflux.formats.sweep import Template, Variant

_SECTIONS = ("attributes", "resources", "tasks")


def revise(variant: Variant, updates: Mapping[str, Any]) -> Variant:
    """Jobs of a sweep that get equal updates go on sharing a template. A value of None removes its key."""
    try:
        encoded = msgspec.json.encode(updates)
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"an update of a jobspec must be JSON: {error}") from None
    if shared := _revised_template(variant.template, encoded):
        return Variant(shared, variant.values)
    return Variant(Template(_revised(variant.jobspec(), encoded)))


@functools.lru_cache(maxsize=64)
def _revised_template(template: Template, encoded: bytes) -> Template | None:
    """None if an update touches something in which the sweep's jobs differ."""
    for key in msgspec.json.decode(encoded):
        steps = key.split(".")
        if any(
            all(str(ours) == step for ours, step in zip(path, steps, strict=False)) for path in template.paths
        ):
            return None
    return Template(_revised(template.jobspec, encoded), template.paths)


def _revised(jobspec: Jobspec, encoded: bytes) -> Jobspec:
    document = jobspec.document
    for key, value in msgspec.json.decode(encoded).items():
        steps = key.split(".")
        if steps[0] not in _SECTIONS or not all(steps) or len(steps) > MAX_NESTING:
            raise FormatError(f"{shown(key)} is no key of a jobspec; begin it with {', '.join(_SECTIONS)}")
        document = _with(document, steps, value, key)
    return Jobspec(document)


def _with(container: Any, steps: list[str], value: object, key: str) -> Any:
    """A copy of the containers along the steps, with the value at their end."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(container, list) and step.isdecimal() and len(step) < 10 and int(step) < len(container):
        index = int(step)
        return [*container[:index], _with(container[index], rest, value, key), *container[index + 1 :]]
    if not isinstance(container, dict | None):
        raise FormatError(f"{shown(key)} cannot be set: what should hold {shown(step)} is {shown(container)}")
    copy = dict(container or {})
    copy[step] = _with(copy.get(step), rest, value, key)
    if copy[step] is None:
        del copy[step]
    return copy
