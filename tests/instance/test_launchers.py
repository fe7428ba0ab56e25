"""Starting under mpiexec, and under launchers that offer no way to find the other brokers."""

import os
import socket
import subprocess
import sys

import pytest
from system_packages import require

WHEEL = os.path.join(os.path.dirname(sys.executable), "mpiexec")
DEBIAN = "/usr/bin/mpiexec.hydra"


@pytest.mark.parametrize("launcher", [[WHEEL], [WHEEL, "-pmi-port"], [DEBIAN]], ids=["fd", "port", "debian"])
def test_mpiexec_starts_one_instance(flux, launcher):
    require(os.path.exists(launcher[0]), "MPICH's mpiexec")
    script = "flux getattr size; env | grep -E '^(PMI_|MPI_LOCAL)'; flux start flux getattr size; exit 5"
    # mpiexec listens on every interface, so it gets a network that has only loopback.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    require(subprocess.run([*isolated, "true"]).returncode == 0, "iproute2 and a network namespace")
    command = [*isolated, *launcher, "-launcher", "fork", "-iface", "lo", "-n", "3", "flux", "start", script]
    done = subprocess.run(command, env=flux.env, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (5, "3\n1\n"), done.stderr
    assert done.stderr.count("have the same cores") == 1


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "1"}, "add --mpi=pmi2 to srun"),
        ({"OMPI_COMM_WORLD_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, "Open MPI's mpirun"),
        ({"PALS_RANKID": "0"}, "PALS"),
        ({"PMIX_RANK": "0"}, "PMIx"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "PMI_SIZE"),
        ({"PMI_FD": "99", "PMI_RANK": "0", "PMI_SIZE": "2"}, "PMI_FD=99"),
        ({"PMI_PORT": "nonsense", "PMI_ID": "0"}, "PMI_PORT=nonsense"),
    ],
)
def test_tasks_that_cannot_meet_are_refused(flux, variables, named):
    (message,) = flux.refused("start", "true", env=variables).splitlines()
    assert named in message
    assert "--test-size=1" in message


@pytest.mark.parametrize(
    "variables",
    [{"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}, {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}],
)
def test_a_lone_task_needs_no_pmi(flux, variables):
    assert flux("start", "flux", "getattr", "size", env=variables) == "1"


def test_a_job_is_not_the_task_that_submitted_it(instance):
    submitter = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_TASK_PID": str(os.getpid()), "PMIX_RANK": "2"}
    assert instance("run", "flux", "start", "flux", "getattr", "size", env=submitter) == "1"


def test_a_silent_launcher_is_given_up_and_told_to_abort(flux):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        variables = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": "1", "PMI_SIZE": "2"}
        options = {"env": variables, "pass_fds": [theirs.fileno()], "stderr": subprocess.PIPE, "text": True}
        broker = flux.popen("start", "-Sbroker.quorum-timeout=0.1s", "true", **options)
        assert "(rank 1): PMI init failed: no answer in 0.1s" in broker.communicate()[1]
        assert ours.recv(1000).splitlines()[-1] == b"cmd=abort exitcode=1"
