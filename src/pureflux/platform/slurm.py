"""What a Slurm job holds, according to `scontrol` or, failing that, to the job's variables."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from typing import Final

from msgspec import Struct

from pureflux.formats import hostlist, idset
from pureflux.formats.errors import FormatError

_ANSWER_SECONDS: Final = 15

_HOLDING = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+) GRES=(.*)", re.MULTILINE)
_GPU_INDEXES = re.compile(r"\b(?:gpu|shard|mps)\b[^(,]*\(IDX:([\d,-]+)\)")


class Holding(Struct, frozen=True):
    """The job's part of one node."""

    #: A mask of Slurm's own CPU numbers, which run through the sockets, cores and threads in that order.
    cpu_ids: int
    #: 0 if Slurm does not count memory.
    memory_mb: int = 0
    #: None if Slurm does not manage the node's GPUs, or that is unknown.
    gpus: int | None = None
    #: The whole node, as Slurm is configured to see it. 0 if unknown.
    node_cpus: int = 0
    threads_per_core: int = 0


class Allocation(Struct, frozen=True):
    job: str
    #: By Slurm's name for the node.
    nodes: dict[str, Holding]
    #: 0 means never.
    end_time: float = 0.0
    #: Why `scontrol` could not be used.
    trouble: str = ""


def allocation(environment: Mapping[str, str]) -> Allocation:
    job = environment["SLURM_JOB_ID"]
    try:
        records = _records_of(job, _scontrol(environment, "--details", "show", "job", job))
        names = ",".join(match[1] for match in _HOLDING.finditer(records))
        if not names:
            raise FormatError("it shows no nodes for the job")
        return from_scontrol(job, records, _scontrol(environment, "--oneliner", "show", "node", names))
    except (OSError, FormatError) as error:
        return from_variables(environment, getattr(error, "strerror", None) or str(error))


def from_scontrol(job: str, records: str, node_lines: str) -> Allocation:
    described = {_field(line, "NodeName"): line for line in node_lines.splitlines()}
    nodes = {}
    for names, cpu_ids, memory, gres in _HOLDING.findall(records):
        gpus = sum(idset.decode(indexes).bit_count() for indexes in _GPU_INDEXES.findall(gres))
        for name in hostlist.expand(names):
            line = described.get(name, "")
            nodes[name] = Holding(
                idset.decode(cpu_ids),
                int(memory),
                gpus or (0 if "gpu" in _field(line, "Gres") and "gpu" not in gres else None),
                number(_field(line, "CPUTot")),
                number(_field(line, "ThreadsPerCore")),
            )
    ends = re.findall(r"^ +StartTime=\S+ EndTime=(\d+) ", records, re.MULTILINE)
    return Allocation(
        job, nodes, 0.0 if " TimeLimit=UNLIMITED " in records else min(map(float, ends), default=0.0)
    )


def from_variables(environment: Mapping[str, str], trouble: str) -> Allocation:
    names = hostlist.expand(environment.get("SLURM_JOB_NODELIST", ""))
    per_node, per_cpu = (number(environment.get(f"SLURM_MEM_PER_{unit}", "")) for unit in ("NODE", "CPU"))
    nodes = {
        name: Holding((1 << cpus) - 1, per_node or per_cpu * cpus)
        for name, cpus in zip(names, _repeated(environment.get("SLURM_JOB_CPUS_PER_NODE", "")), strict=False)
    }
    return Allocation(
        environment["SLURM_JOB_ID"], nodes, number(environment.get("SLURM_JOB_END_TIME", "")), trouble
    )


def number(text: str) -> int:
    """0 stands for anything that is not a number, as Slurm's "N/A" and "(null)" do."""
    return int(text) if text.isdecimal() else 0


def _repeated(text: str) -> Iterator[int]:
    """`72(x2),36` is 72, 72, 36."""
    for count, times in re.findall(r"(\d{1,5})(?:\(x(\d+)\))?", text):
        yield from (int(count) for _ in range(int(times or 1)))


def _records_of(job: str, text: str) -> str:
    """Asked for the first job of an array, scontrol shows all. A heterogeneous job has several records."""
    ours = re.compile(rf"JobId={re.escape(job)} |JobId=\d+ HetJobId=")
    return "".join(filter(ours.match, re.split(r"^(?=JobId=)", text, flags=re.MULTILINE)))


def _field(line: str, name: str) -> str:
    match = re.search(rf"\b{name}=(\S*)", line)
    return match[1] if match else ""


def _scontrol(environment: Mapping[str, str], *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["scontrol", *arguments],
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"no answer in {_ANSWER_SECONDS}s") from None
    if done.returncode:
        raise OSError((done.stderr or done.stdout).strip().rpartition("\n")[2] or "no reason given")
    return done.stdout
