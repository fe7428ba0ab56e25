"""flux job taskmap"""

import argparse
from collections.abc import Iterable, Sequence

from pureflux.cli import jobid
from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.text import printable
from pureflux.client import records
from pureflux.client.listing import find_jobs
from pureflux.formats import hostlist, idset
from pureflux.formats.errors import FormatError
from pureflux.formats.taskmap import TaskMap
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import State


def main(argv: list[str]) -> int:
    parser = Parser("flux job taskmap", "Say which tasks run on which nodes (RFC 34).", usage_status=1)
    parser.add_argument("source", metavar="JOBID|TASKMAP", help="a job, or a map in JSON, PMI or raw form")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--taskids", type=int, metavar="NODEID", help="print the tasks on this node")
    add("--ntasks", type=int, metavar="NODEID", help="print how many tasks are on this node")
    add("--nodeid", type=int, metavar="TASKID", help="print the node of this task")
    add("--hostname", type=int, metavar="TASKID", help="print the host of this task")
    add("--to", choices=("raw", "pmi", "multiline", "hosts"), help="print the whole map in this form")
    options = parser.parse_args(argv)
    try:
        id = jobid.parse(options.source)
    except FormatError:
        if options.hostname is not None or options.to == "hosts":
            raise CommandError("taskmap: can't use --hostname or --to=hosts without a jobid") from None
        taskmap, hosts = TaskMap.decode(options.source), list[str]()
    else:
        taskmap, hosts = _of_job(id)
    for line in _answer(taskmap, hosts, options):
        print(line)
    return 0


def _of_job(id: int) -> tuple[TaskMap, list[str]]:
    """Wait for the job's tasks to start, and return their map and the job's hosts."""
    with Connection() as connection:
        job = dict(find_jobs(connection, [id], ["nodelist"], state=State.RUN))[id]
        if job is None:
            raise CommandError("Unable to get job taskmap: no such job")
        if job.nodelist and (found := records.taskmap(connection, id)):
            return found, hostlist.expand(job.nodelist)
    raise CommandError("No taskmap found for job: its tasks never started")


def _answer(taskmap: TaskMap, hosts: Sequence[str], options: argparse.Namespace) -> Iterable[str]:
    if options.taskids is not None:
        return [idset.encode(taskmap.tasks(options.taskids))]
    if options.ntasks is not None:
        return [str(taskmap.tasks(options.ntasks).bit_count())]
    if options.nodeid is not None:
        return [str(taskmap.nodeid(options.nodeid))]
    if options.hostname is not None:
        return [printable(hosts[taskmap.nodeid(options.hostname)])]
    match options.to:
        case "raw":
            return [taskmap.to_raw()]
        case "pmi":
            return [taskmap.to_pmi()]
        case "multiline":
            return (f"{task}: {nodeid}" for task, nodeid in enumerate(taskmap.nodeids()))
        case "hosts":
            by_node = zip(hosts, taskmap.to_raw().split(";"), strict=False)
            return (f"{printable(host)}: {tasks}" for host, tasks in by_node)
    return [taskmap.encode()]
