"""Which launcher started this process, as its variables tell."""

import errno
from collections.abc import Mapping
from typing import Final

from pureflux.platform import processes

_PREFIXES: Final = (
    *("SLURM_", "PMI_", "PMIX_", "PALS_"),
    *("OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_UNIVERSE_SIZE"),
    *("OMPI_WORLD_", "OMPI_MCA_num_procs", "PRTE_LAUNCHED"),
    *("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "HYDI_CONTROL_FD", "I_MPI_PMI_LIBRARY", "FLUX_PMI_LIBRARY_PATH"),
)
_NO_PMI: Final = (
    "offers no PMI-1 socket, by which brokers find each other: "
    "use `srun --mpi=pmi2`, MPICH's mpiexec or a [bootstrap] table"
)


def is_launcher_variable(name: str) -> bool:
    """Whether it would make a program inside the instance take itself for one of the launcher's tasks."""
    return name.startswith(_PREFIXES) and name != "SLURM_CONF"


def offers_pmi(environment: Mapping[str, str]) -> bool:
    """Whether there is a PMI-1 server through which to look for other brokers."""
    if "PMI_FD" in environment:
        whole = all(environment.get(name, "").isdecimal() for name in ("PMI_FD", "PMI_RANK", "PMI_SIZE"))
        return whole and int(environment["PMI_SIZE"]) > 1
    return "PMI_PORT" in environment and environment.get("PMI_ID", "").isdecimal()


def in_flux_job(environment: Mapping[str, str]) -> bool:
    """Whether a Flux job is the nearest launcher. Others' variables then came with its submission."""
    if "FLUX_JOB_ID" not in environment:
        return False
    # If srun was run inside the job, Slurm's task had the job's ID from its start.
    ours = f"FLUX_JOB_ID={environment['FLUX_JOB_ID']}".encode(errors="surrogateescape")
    return ours not in processes.read_proc(_slurm_task(environment), "environ").split(b"\0")


def in_slurm_job(environment: Mapping[str, str]) -> bool:
    return environment.get("SLURM_JOB_ID", "").isdecimal() and not in_flux_job(environment)


def require_alone(environment: Mapping[str, str]) -> None:
    """Refuse to be one of several tasks that cannot find each other, and would each start an instance."""
    if not in_flux_job(environment) and (problem := _company(environment)):
        raise OSError(errno.ENOTSUP, f"{problem} (for separate instances, use `flux start --test-size=1`)")


def _company(environment: Mapping[str, str]) -> str | None:
    def several(name: str) -> bool:
        return environment.get(name, "1") != "1"

    # Other launchers start their daemons with srun, so they come first.
    if "OMPI_COMM_WORLD_SIZE" in environment:
        return f"Open MPI's mpirun {_NO_PMI}" if several("OMPI_COMM_WORLD_SIZE") else None
    if several("SLURM_STEP_NUM_TASKS") and "PMI_FD" not in environment and not _in_batch_script(environment):
        tasks = environment["SLURM_STEP_NUM_TASKS"]
        return f"srun started {tasks} tasks that cannot find each other: add --mpi=pmi2 to srun"
    if "SLURM_STEP_NUM_TASKS" in environment or environment.get("PMI_SIZE") == "1":
        return None
    for variable, launcher in (("PALS_RANKID", "PALS"), ("PMIX_RANK", "PMIx"), ("PMI_SIZE", "this launcher")):
        if variable in environment:
            return f"{variable} is set, but {launcher} {_NO_PMI}"
    return None


def _in_batch_script(environment: Mapping[str, str]) -> bool:
    """A script that was submitted from a step has that step's variables, so only its parent can tell."""
    task = processes.describe(_slurm_task(environment))
    return task is not None and b".batch]" in processes.read_proc(task.parent, "cmdline")


def _slurm_task(environment: Mapping[str, str]) -> int:
    pid = environment.get("SLURM_TASK_PID", "")
    return int(pid) if pid.isdecimal() else 0
