"""Dividing a Slurm job among brokers, on machines unlike this one."""

import pytest

from pureflux.formats import idset
from pureflux.instance.bootstrap.sharing import Seat, divide
from pureflux.platform import slurm
from pureflux.platform.discovery import Machine
from pureflux.platform.share import Share
from pureflux.platform.slurm import Allocation, Holding


def divided(holding, *seen, **step):
    """The cores of brokers that see these ones, on a node of 8 cores with 2 threads each, and the notes."""
    seats = [Seat("n", f"{idset.decode(cores):x}", 8, 16, **step) for cores in seen]
    shares, notes = divide(seats, Allocation("1", {"n": holding}))
    return [idset.encode(int(share.cores, 16)) for share in shares], notes


def held(cpu_ids, node_cpus=16, threads_per_core=2):
    return Holding(idset.decode(cpu_ids), 0, None, node_cpus, threads_per_core)


@pytest.mark.parametrize(
    ("holding", "step_cpus"),
    [(held("4-11"), 8), (held("4-11", 8, 2), 4), (held("4-11", 16, 1), 8), (held("2-5", 8, 1), 4)],
    ids=["threads are CPUs", "cores are CPUs", "threads called cores", "threads left out"],
)
def test_an_unconfined_broker_takes_the_jobs_cores(holding, step_cpus):
    assert divided(holding, "0-7", step_cpus=step_cpus) == (["2-5"], [])


def test_one_thread_of_each_core_is_no_confinement():
    assert divided(held("0-15"), "0-7", step_cpus=8, bound=True) == (["0-7"], [])


def test_the_lifting_option_counts_slurms_cpus():
    cores, (note,) = divided(held("0-15"), "0", "1", step_cpus=4, bound=True)
    assert cores == ["0", "1"]
    assert note.endswith("2 of the job's 8 cores: give srun --cpus-per-task=8")


def test_brokers_of_a_node_get_different_cores_or_a_warning():
    assert divided(held("0-15"), "0-7", "0-7", "0-7", step_cpus=16) == (["0-1", "2-4", "5-7"], [])
    cores, (note,) = divided(held("0-3"), "0-1", "0-1", "0-1", step_cpus=4)
    assert set(cores) == {"0", "1"}
    assert "have the same cores" in note


@pytest.mark.parametrize(
    ("share", "gpus", "memory"),
    [
        (Share(), "0123", 1000),
        (Share(memory_mb=300, gpus=0), "", 300),
        (Share(memory_mb=300, gpus=4, place=1, brokers=2), "13", 150),
        (Share(gpus=8, place=1, brokers=2), "0123", 500),
    ],
)
def test_gpus_and_memory_are_given_once(share, gpus, memory):
    part = share.part_of(Machine((), tuple(("nvidia", name) for name in "0123"), 1000, []))
    assert ("".join(name for _, name in part.gpus), part.memory_mb) == (gpus, memory)


def test_without_scontrol_the_variables_are_used(tmp_path):
    job = slurm.allocation(
        {
            "PATH": str(tmp_path),
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NODELIST": "n[08-10]",
            "SLURM_JOB_CPUS_PER_NODE": "4(x2),2",
            "SLURM_MEM_PER_CPU": "100",
            "SLURM_JOB_END_TIME": "2000000000",
        }
    )
    assert job.nodes == {"n08": Holding(0b1111, 400), "n09": Holding(0b1111, 400), "n10": Holding(0b11, 200)}
    (share,), notes = divide([Seat("n10", "ff", 8, 8)], job)
    assert share == Share("3", 200, expiration=2000000000)
    assert "scontrol failed (No such file or directory)" in notes[0]
