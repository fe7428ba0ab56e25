"""What the exec service is told about its node."""

from msgspec import Struct


class NodeConfig(Struct, frozen=True):
    """`core_cpus` and `gpus` are None on a pretend cluster, whose tasks run unbound."""

    uri: str
    rundir: str
    #: The OS CPUs of each logical core.
    core_cpus: tuple[tuple[int, ...], ...] | None
    #: The vendor ("nvidia" or "amd") of each logical GPU, and its name in the visible-devices variable.
    gpus: tuple[tuple[str, str], ...] | None
    #: Seconds between the signal that asks a job to end and SIGKILL.
    kill_timeout: float = 5.0
    #: How long a job waits for a lost node before it fails.
    lost_node_grace: float = 0.0
    #: Whether `rundir` holds nothing to keep, so that the agent removes all of it if the broker dies.
    temporary_rundir: bool = False
    #: The IDs of the jobs that the instance is inside, each after a slash.
    enclosing_path: str = ""
