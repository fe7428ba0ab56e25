"""The dependency begin-time (RFC 26)."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from pureflux.jobs.plugins.after import refuse_other_keys
from pureflux.plugin import Dependency, Instance, Job, Plugin, Refused, Request
from pureflux.protocol.reports import Reason


class BeginTime(Plugin):
    schemes = ("begin-time",)

    def __init__(self, instance: Instance, conf: Mapping[str, Any]) -> None:
        super().__init__(instance, conf)
        self._waiting: dict[float, list[Job]] = {}

    def check_dependency(self, request: Request, dependency: Dependency) -> None:
        refuse_other_keys(dependency)
        try:
            valid = 0 <= float(dependency["value"]) < math.inf
        except ValueError:
            valid = False
        if not valid:
            raise Refused(f"dependency begin-time takes seconds since 1970, not {dependency['value']!r}")

    def add_dependency(self, job: Job, dependency: Dependency) -> None:
        timestamp = float(dependency["value"])
        self.instance.add_dependency(job, _description(timestamp))
        if timestamp not in self._waiting:
            self.instance.call_at(timestamp, functools.partial(self._release, timestamp))
        self._waiting.setdefault(timestamp, []).append(job)

    def explain(self, job: Job, description: str) -> Reason | None:
        scheme, _, timestamp = description.partition("=")
        if scheme not in self.schemes:
            return None
        return Reason("dependency", "it waits for its begin-time", until=float(timestamp))

    def _release(self, timestamp: float) -> None:
        for job in self._waiting.pop(timestamp):
            self.instance.remove_dependency(job, _description(timestamp))


def _description(timestamp: float) -> str:
    return f"begin-time={timestamp:.3f}"
