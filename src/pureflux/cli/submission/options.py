"""The options of flux run, flux submit and flux bulksubmit."""

import argparse
from typing import Any, Final

from pureflux.cli.parsing import Parser
from pureflux.client.submit import Terms
from pureflux.formats.errors import FormatError, shown, suggestion
from pureflux.protocol import jobs

_URGENCIES: Final = {
    "hold": jobs.URGENCY_HOLD,
    "default": jobs.URGENCY_DEFAULT,
    "expedite": jobs.URGENCY_EXPEDITE,
}
_FLAGS: Final = {
    "debug": jobs.SUBMIT_DEBUG,
    "waitable": jobs.SUBMIT_WAITABLE,
    "novalidate": jobs.SUBMIT_NOVALIDATE,
}


def job_parser(
    prog: str, description: str, usage: str = "COMMAND [ARGUMENT...]", *, nested: bool = False
) -> Parser:
    """A parser of the options that describe one job. Values stay text, for a sweep to fill in.

    A `nested` job is an instance, which has slots and no tasks.
    """
    parser = Parser(prog, description, usage=f"{prog} [OPTION...] {usage}")
    parser.set_defaults(max_running=None)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="print what would be submitted, and submit nothing")
    add("--quiet", action="store_true", help="do not print job IDs or notices")
    if not nested:
        add("-v", "--verbose", action="count", default=0, help="say more; -vv shows events, -vvv exec events")
        add("--wait-event", metavar="NAME", help="wait for this event; exec.NAME is one of the exec eventlog")

    add = parser.add_argument_group("size").add_argument
    add("-N", "--nodes", metavar="N", help="the number of nodes; whole ones, unless -n or --cores is given")
    add("-x", "--exclusive", action="store_true", help="with -N, take whole nodes")
    add("--mem", metavar="SIZE", help="memory on each node, such as 4G; without -N, the job gets one node")

    (_add_slot_sizes if nested else _add_task_sizes)(parser)

    add = parser.add_argument_group("any request").add_argument
    add("--resources-shape", metavar="SHAPE", help="resources as a shape, such as node=2/slot=4/[core=2;gpu]")
    add("--resources-json", metavar="FILE", help="resources from the `resources` list of a file")
    if not nested:
        add("--jobspec", metavar="FILE", help="a whole jobspec, in YAML or JSON; - is standard input")

    add = parser.add_argument_group("scheduling").add_argument
    add("-t", "--time-limit", metavar="TIME", help="minutes, or a duration such as 30s, 1.5h or 2d")
    add("--signal", metavar="[SIG][@TIME]", help="send SIG (USR1) TIME (60s) before the time limit")
    add("--requires", action="append", metavar="QUERY", help="allowed nodes, such as 'ssd and not host:n3'")
    add("--urgency", metavar="N", help="0 to 31, or hold (0), default (16) or expedite (31)")
    add("-q", "--queue", metavar="NAME", help="the queue to submit to")
    add("-B", "--bank", metavar="NAME", help="the bank to record with the job")
    add("--job-name", metavar="NAME", help="the job's name (default: the command's)")
    add("--flags", action="append", help=f"submission flags, with commas between: {', '.join(_FLAGS)}")
    add("--dependency", action="append", metavar="URI", help="wait for this, such as afterok:JOBID")
    add("--begin-time", metavar="WHEN", help="do not start before then, such as +1h or 'tomorrow 6am'")
    add("--retry", metavar="N", help="after a failure, try again up to N times")

    add = parser.add_argument_group("environment").add_argument
    add("--cwd", metavar="DIRECTORY", help="the working directory (default: this one)")
    add("--env", action="append", metavar="RULE", help="NAME=VALUE, PATTERN, -PATTERN or ^FILE, in order")
    rule: dict[str, Any] = {"dest": "env", "action": "append"}
    add("--env-remove", **rule, type="-{}".format, metavar="PATTERN", help="the same as --env=-PATTERN")
    add("--env-file", **rule, type="^{}".format, metavar="FILE", help="the same as --env=^FILE")
    add("--rlimit", action="append", metavar="RULE", help="NAME=VALUE, PATTERN or -PATTERN, for soft limits")
    add("--add-file", action="append", metavar="[NAME[:MODE]=]PATH", help="carry a file to {{tmpdir}}/NAME")
    if not nested:
        add("--taskmap", metavar="SCHEME[:VALUE]", help="how tasks are spread over nodes (default: block)")
    add("-o", "--setopt", action="append", metavar="KEY[=VALUE]", help="set an option of the job shell")
    add("-S", "--setattr", action="append", metavar="KEY[=VALUE]", help="set an attribute of the jobspec")

    add = parser.add_argument_group("input and output").add_argument
    add("--input", metavar="FILE", help="read stdin from a file; for flux run, or send it to these ranks")
    add("--output", metavar="FILE", help="write stdout and stderr to a file, such as {{name}}-{{id}}.out")
    add("--error", metavar="FILE", help="write stderr to a file")
    add("-l", "--label-io", action="store_true", help="start each line of output with its task's rank")
    add("-u", "--unbuffered", action="store_true", help="do not wait for whole lines of output")
    return parser


def _add_task_sizes(parser: Parser) -> None:
    add = parser.add_argument_group("size by task").add_argument
    add("-n", "--ntasks", metavar="N", help="the number of tasks (default: 1, or one on each node)")
    add("-c", "--cores-per-task", metavar="N", help="cores for each task (default: 1)")
    add("-g", "--gpus-per-task", metavar="N", help="GPUs for each task")
    add("--mem-per-task", metavar="SIZE", help="memory for each task")

    add = parser.add_argument_group("size by resource (not with the options by task)").add_argument
    add("--cores", metavar="N", help="the number of cores in all")
    add("--tasks-per-node", metavar="N", help="tasks to run on each node")
    add("--tasks-per-core", metavar="N", help="tasks to run on each core")
    add("--gpus-per-node", metavar="N", help="with -N, GPUs on each node")


def _add_slot_sizes(parser: Parser) -> None:
    add = parser.add_argument_group("size by slot").add_argument
    add("-n", "--nslots", dest="ntasks", metavar="N", help="the number of slots (default: one on each node)")
    add("-c", "--cores-per-slot", dest="cores_per_task", metavar="N", help="cores in each slot (default: 1)")
    add("-g", "--gpus-per-slot", dest="gpus_per_task", metavar="N", help="GPUs in each slot")
    by_task = "mem_per_task", "cores", "tasks_per_node", "tasks_per_core", "gpus_per_node"
    parser.set_defaults(jobspec=None, taskmap=None, wait_event=None, **dict.fromkeys(by_task))


def add_sweep_options(parser: Parser) -> None:
    add = parser.add_argument_group("many jobs").add_argument
    add("--cc", metavar="IDSET", help="submit one job for each id, with {cc} and FLUX_JOB_CC set to it")
    add("--bcc", metavar="IDSET", help="like --cc, without FLUX_JOB_CC")
    add("--max-running", metavar="N", help="run at most N of the jobs at a time")
    add("--wait", action="store_true", help="wait for the jobs, and exit with their largest exit code")
    add("--watch", action="store_true", help="wait for the jobs, and show their output")
    add("--progress", action="store_true", help="show a progress bar of submission, or of the wait")
    add("--jps", action="store_true", help="with --progress, show jobs per second")
    add("--log", metavar="FILE", help="write job IDs, watched output and messages to a file")
    add("--log-stderr", metavar="FILE", help="write messages and watched stderr to a file")


def parse(parser: Parser, argv: list[str], defaults: argparse.Namespace | None = None) -> argparse.Namespace:
    options = parser.parse_args(argv, defaults or argparse.Namespace())
    if options.command[:1] == ["--"]:
        del options.command[0]
    return options


def terms(urgency: str | None, flags: list[str] | None) -> Terms:
    """Read --urgency and --flags."""
    number = _URGENCIES.get("default" if urgency is None else urgency.lower())
    if number is None and urgency and urgency.isdecimal() and len(urgency) < 9:
        number = int(urgency)
    if number is None or number > jobs.URGENCY_EXPEDITE:
        raise FormatError(f"--urgency: {shown(urgency)} is not 0 to 31, hold, default or expedite")
    mask = 0
    for flag in filter(None, ",".join(flags or ()).split(",")):
        if flag not in _FLAGS:
            raise FormatError(f"--flags: unknown flag {shown(flag)}; {suggestion(flag, _FLAGS)}")
        mask |= _FLAGS[flag]
    return Terms(number, mask)
