"""The loaded plugins, in order (RFC 14). A plugin's failure stays with the job that it was called for."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple, TypeVar

from pureflux.formats.errors import FormatError, suggestion
from pureflux.jobs.job import PRIORITY_MAX, Job
from pureflux.jobs.machine import HookFailed
from pureflux.jobs.request import JobRequest
from pureflux.plugin import AlreadySatisfied, Plugin, Refused

T = TypeVar("T")

_HOOKS: Final = ("amend", "validate", "job_added", "priority", "job_started", "job_ended")


class Loaded(NamedTuple):
    name: str
    conf: Mapping[str, Any]
    plugin: Plugin
    #: Closes the plugin, and cancels its timers.
    unload: Callable[[], None]


class PluginStack:
    """`report` logs a plugin's failure, given the plugin's name."""

    def __init__(self, report: Callable[[str, BaseException], None]) -> None:
        self._report = report
        self.replace([])

    def replace(self, plugins: list[Loaded]) -> None:
        self.plugins = plugins
        self._with = {hook: [each for each in plugins if _overrides(each.plugin, hook)] for hook in _HOOKS}
        self._by_scheme = {scheme: each for each in plugins for scheme in each.plugin.schemes}
        #: Whether each job of a sweep must be reviewed by itself.
        self.per_job = any(each.plugin.per_job for each in self._with["amend"] + self._with["validate"])

    def review(self, request: JobRequest) -> None:
        """Amend and check a submission. Raise Refused."""
        for each in self._with["amend"]:
            self._ask(each, functools.partial(_amend, each.plugin), request)
        self.validate(request)
        for dependency in request.system.get("dependencies", ()):
            each = self._handler(dependency["scheme"], Refused)
            self._ask(each, functools.partial(each.plugin.check_dependency, dependency=dependency), request)

    def validate(self, request: JobRequest) -> None:
        for each in self._with["validate"]:
            self._ask(each, each.plugin.validate, request)
        request.check_own_attributes()

    def introduce(self, each: Loaded, job: Job) -> None:
        """Tell a plugin that was just loaded of a job that was there before."""
        self._call(each, each.plugin.job_added, job)
        for dependency in job.dependencies if job.unmet else ():
            if self._by_scheme.get(dependency["scheme"]) is each:
                self._call(each, each.plugin.add_dependency, job, dependency)

    # The machine's hooks.

    def job_added(self, job: Job) -> None:
        for each in self._with["job_added"]:
            self._call(each, each.plugin.job_added, job)

    def add_dependencies(self, job: Job) -> None:
        for dependency in job.dependencies:
            each = self._handler(dependency["scheme"], HookFailed)
            self._call(each, each.plugin.add_dependency, job, dependency)

    def priority(self, job: Job) -> int:
        for each in reversed(self._with["priority"]):
            if (priority := self._call(each, each.plugin.priority, job)) is not None:
                if type(priority) is not int or not 0 < priority < PRIORITY_MAX:
                    text = f"a priority must be an integer from 1 to {PRIORITY_MAX - 1}, not {priority!r}"
                    raise HookFailed(self._failure(each, ValueError(text)))
                return priority
        return job.urgency

    def job_started(self, job: Job) -> None:
        for each in self._with["job_started"]:
            self._call(each, each.plugin.job_started, job)

    def job_ended(self, job: Job) -> None:
        for each in self._with["job_ended"]:
            try:
                each.plugin.job_ended(job)
            except (Exception, SystemExit) as error:
                self._report(each.name, error)

    def _handler(self, scheme: str, error: type[Exception]) -> Loaded:
        if scheme not in self._by_scheme:
            raise error(f"unknown dependency scheme {scheme!r}; {suggestion(scheme, self._by_scheme)}")
        return self._by_scheme[scheme]

    def _ask(self, each: Loaded, hook: Callable[[JobRequest], None], request: JobRequest) -> None:
        try:
            hook(request)
        except Refused:
            raise
        except (Exception, SystemExit) as error:
            raise Refused(self._failure(each, error)) from None

    def _call(self, each: Loaded, hook: Callable[..., T], *arguments: object) -> T | None:
        try:
            return hook(*arguments)
        except AlreadySatisfied:
            return None
        except (Exception, SystemExit) as error:
            raise HookFailed(self._failure(each, error)) from None

    def _failure(self, each: Loaded, error: BaseException) -> str:
        self._report(each.name, error)
        cause = str(error) if isinstance(error, FormatError | Refused) else repr(error)
        return f"the plugin {each.name} failed: {cause}"


def _amend(plugin: Plugin, request: JobRequest) -> None:
    if updates := plugin.amend(request):
        request.amend(dict(updates))


def _overrides(plugin: Plugin, hook: str) -> bool:
    return getattr(type(plugin), hook) is not getattr(Plugin, hook)
