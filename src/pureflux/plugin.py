"""What a plugin of the job manager is made of. This module is public; docs/plugins.md is its guide.

Hooks run on the broker's event loop, so they must be quick. One that raises fails only the job in hand.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

__all__ = ["AlreadySatisfied", "Dependency", "Instance", "Job", "Outcome", "Plugin", "Refused", "Request"]

#: An element of a jobspec's `dependencies`: `scheme`, `value` and any other keys.
Dependency = Mapping[str, Any]


class Refused(Exception):
    """Turns a submission down. The text is shown to the submitter."""


class AlreadySatisfied(Exception):
    """A dependency was added again after it had been removed (RFC 26). Left uncaught, it does no harm."""


class Request(Protocol):
    """A job that is being submitted or updated."""

    @property
    def userid(self) -> int: ...
    @property
    def urgency(self) -> int: ...
    @property
    def jobspec(self) -> Mapping[str, Any]:
        """With the amendments so far. It must not be changed."""

    @property
    def system(self) -> Mapping[str, Any]:
        """The jobspec's `attributes.system`."""

    def amount(self, kind: str) -> tuple[int, float]:
        """The least and the most that it asks for of a type of resource, such as "core"."""

    def warn(self, text: str) -> None:
        """Tell the submitter something, without refusing the job."""


class Job(Protocol):
    """An active job, or one that has just ended. Its attributes follow the job as it changes."""

    @property
    def id(self) -> int: ...
    @property
    def userid(self) -> int: ...
    @property
    def urgency(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def queue(self) -> str | None: ...
    @property
    def system(self) -> Mapping[str, Any]:
        """The jobspec's `attributes.system`."""

    @property
    def t_submit(self) -> float: ...
    @property
    def t_run(self) -> float | None: ...
    @property
    def t_inactive(self) -> float | None: ...
    @property
    def ncores(self) -> int:
        """How many cores it was given. 0 until then."""

    @property
    def dependencies(self) -> list[Dependency]:
        """Those that its jobspec names."""

    @property
    def first_attempt(self) -> int:
        """The ID that the submitter was given. It is `id`, unless this job is a retry."""

    @property
    def next_attempt(self) -> int | None:
        """The ID of the job that tries again, if this one has failed and there is one."""

    @property
    def succeeded(self) -> bool:
        """Whether it has ended with status 0 and no fatal exception."""

    def has_met(self, description: str) -> bool:
        """Whether a dependency was added to it and then removed."""


class Outcome(NamedTuple):
    """How far a job has come, counting all its attempts as one."""

    first_attempt: int
    userid: int
    started: bool
    ended: bool
    succeeded: bool
    #: The type of the fatal exception of its last attempt.
    exception: str | None
    #: Whether it was given resources. A job whose prolog failed was, though it never started.
    allocated: bool


class Instance(Protocol):
    """What a plugin can do. Removals and exceptions take effect soon after the hook returns."""

    @property
    def owner(self) -> int: ...
    def jobs(self) -> Iterable[Job]:
        """The active jobs."""

    def outcome(self, jobid: int) -> Outcome | None:
        """None if there is no such job."""

    def add_dependency(self, job: Job, description: str) -> None:
        """Hold a job in state DEPEND. Only for `job_added` and `add_dependency`."""

    def remove_dependency(self, job: Job, description: str) -> None: ...
    def raise_exception(self, job: Job, type: str, note: str, severity: int = 0) -> None: ...
    def set_debug_flag(self, job: Job) -> None:
        """Have debug events posted to the job's eventlog."""

    def reprioritize(self) -> None:
        """Have the priority of every job that waits for resources asked for again."""

    def call_at(self, timestamp: float, callback: Callable[[], None]) -> None:
        """Call back once time.time() has reached `timestamp`, unless the plugin is unloaded first."""

    def save(self, key: str, value: object) -> None:
        """Keep a JSON value in the state directory, or with None forget it."""

    def saved(self) -> dict[str, Any]:
        """What this plugin had saved when the instance started."""

    def log(self, text: str) -> None: ...


class Plugin:
    """Override the hooks that you need. `conf` is the table that the configuration gives the plugin."""

    #: The dependency schemes that it handles.
    schemes: ClassVar[tuple[str, ...]] = ()
    #: If false, `amend` and `validate` see one job of each sweep, and their verdict holds for all. The jobs
    #: of a sweep differ only in their commands, environment, directory, name, user attributes and I/O paths.
    per_job: ClassVar[bool] = True

    def __init__(self, instance: Instance, conf: Mapping[str, Any]) -> None:
        self.instance = instance

    def amend(self, request: Request) -> Mapping[str, Any] | None:
        """Return changes to the jobspec, under dotted keys such as "attributes.system.duration"."""
        return None

    def validate(self, request: Request) -> None:
        """Raise Refused to turn the job down. It runs after all amendments, and again for an update."""

    def check_dependency(self, request: Request, dependency: Dependency) -> None:
        """Raise Refused if a dependency of one of `schemes` is invalid."""

    def job_added(self, job: Job) -> None:
        """A job was submitted, or was already active when the plugin was loaded or the instance restarted."""

    def add_dependency(self, job: Job, dependency: Dependency) -> None:
        """Add the dependency to the job, or remove it if it is met. It runs again after a restart."""

    def priority(self, job: Job) -> int | None:
        """From 1 to 2**32 - 2, or None to leave it to earlier plugins and in the end to the urgency."""
        return None

    def job_started(self, job: Job) -> None:
        """Its tasks have been started."""

    def job_ended(self, job: Job) -> None:
        """It has become inactive."""

    def close(self) -> None:
        """The plugin is being unloaded."""
