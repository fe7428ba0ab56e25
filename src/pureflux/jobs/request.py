"""A job that is being submitted or updated, as plugins see it."""

import math
from collections.abc import Mapping
from typing import Any, Final

from pureflux.formats import values
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Resource
from pureflux.formats.revision import revise
from pureflux.formats.sweep import Variant
from pureflux.jobs.job import Context
from pureflux.plugin import Refused

MAX_RETRIES: Final = 10_000

_RETRY: Final = ("attributes", "system", "retry")
_CAP: Final = ("attributes", "system", "max-running")


class JobRequest:
    def __init__(self, variant: Variant, userid: int, urgency: int) -> None:
        self.variant = variant
        self.userid = userid
        self.urgency = urgency
        #: The context of each jobspec-update event that the job is to begin with.
        self.amendments: list[Context] = []
        self.warnings: list[str] = []

    @property
    def jobspec(self) -> Mapping[str, Any]:
        return self.variant.jobspec().document

    @property
    def system(self) -> Mapping[str, Any]:
        return self.variant.jobspec().system

    def amount(self, kind: str) -> tuple[int, float]:
        return _amount(self.variant.template.jobspec.resources, kind)

    def warn(self, text: str) -> None:
        self.warnings.append(str(text))

    def amend(self, updates: Context) -> None:
        self.variant = revise(self.variant, updates)
        self.amendments.append(updates)

    def check_own_attributes(self) -> None:
        """Check the system attributes that only pureflux's job manager reads."""
        system = self.variant.template.jobspec.system
        try:
            values.whole(system.get("retry", 0), _RETRY, 0, MAX_RETRIES)
            if "max-running" in system:
                cap = values.mapping(system["max-running"], _CAP)
                values.require_keys(cap, _CAP, ("limit", "group"))
                values.whole(cap["limit"], (*_CAP, "limit"), 1, 2**31)
                values.name(cap["group"], (*_CAP, "group"))
        except FormatError as error:
            raise Refused(str(error)) from None


def _amount(resources: tuple[Resource, ...], kind: str) -> tuple[int, float]:
    least, most = 0, 0.0
    for vertex in resources:
        low, high = (1, 1.0) if vertex.type == kind else _amount(vertex.children, kind)
        if low:
            least += low * vertex.count.minimum
            most += high * (vertex.count.maximum or math.inf)
    return least, most
