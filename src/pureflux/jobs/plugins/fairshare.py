"""Fair share: the less of the instance a user has had lately, the sooner that user's jobs start."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Final

import msgspec

from pureflux.jobs.config import Duration, seconds
from pureflux.plugin import Instance, Job, Plugin

#: Coarse enough that a small change of usage rewrites no priorities.
_LEVELS: Final = 100
_URGENCIES: Final = 32
_FORGOTTEN_CORE_SECONDS: Final = 1e-3


class _Conf(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    half_life: Duration = "7d"
    period: Duration = "1m"


class FairShare(Plugin):
    """A user's level is 2 ** -(usage / the mean usage), in hundredths. Urgency orders jobs within a level."""

    def __init__(
        self, instance: Instance, conf: Mapping[str, Any], clock: Callable[[], float] = time.time
    ) -> None:
        super().__init__(instance, conf)
        settings = msgspec.convert(conf, _Conf)
        self._half_life, self._period = seconds(settings.half_life), seconds(settings.period)
        if not 0 < self._half_life < math.inf or not 0 < self._period < math.inf:
            raise ValueError("half-life and period must be more than 0")
        self._clock = clock
        saved = instance.saved().get("usage") or {"at": clock(), "users": []}
        #: Decayed core-seconds by user, as of `_charged_until`.
        self._usage: dict[int, float] = dict(saved["users"])
        self._charged_until: float = saved["at"]
        self._running: dict[int, tuple[int, int]] = {}
        self._cores_in_use: dict[int, int] = {}
        self._levels: dict[int, int] = {}
        self._rank_users()

    def job_added(self, job: Job) -> None:
        if job.t_run is not None:
            self.job_started(job)

    def job_started(self, job: Job) -> None:
        if job.id not in self._running:
            self._running[job.id] = job.userid, job.ncores
            self._change_cores(job.userid, job.ncores)

    def job_ended(self, job: Job) -> None:
        if held := self._running.pop(job.id, None):
            self._change_cores(held[0], -held[1])

    def priority(self, job: Job) -> int:
        return self._levels.get(job.userid, _LEVELS) * _URGENCIES + job.urgency

    def close(self) -> None:
        self._charge()
        self.instance.save("usage", {"at": self._charged_until, "users": list(self._usage.items())})

    def _change_cores(self, userid: int, change: int) -> None:
        self._charge()
        if cores := self._cores_in_use.pop(userid, 0) + change:
            self._cores_in_use[userid] = cores

    def _charge(self) -> None:
        now = max(self._clock(), self._charged_until)
        decay = 0.5 ** ((now - self._charged_until) / self._half_life)
        decayed_seconds = (1 - decay) * self._half_life / math.log(2)
        self._charged_until = now
        for userid in self._usage.keys() | self._cores_in_use.keys():
            charge = self._cores_in_use.get(userid, 0) * decayed_seconds
            self._usage[userid] = self._usage.get(userid, 0.0) * decay + charge

    def _rank_users(self) -> None:
        self.close()
        self._usage = {userid: used for userid, used in self._usage.items() if used > _FORGOTTEN_CORE_SECONDS}
        mean = sum(self._usage.values()) / max(len(self._usage), 1)
        levels = {userid: round(_LEVELS * 0.5 ** (used / mean)) for userid, used in self._usage.items()}
        if levels != self._levels:
            self._levels = levels
            self.instance.reprioritize()
        self.instance.call_at(self._clock() + self._period, self._rank_users)
