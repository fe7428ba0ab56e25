"""flux pgrep"""

import argparse
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, Final

from pureflux.cli import job_fields, jobid
from pureflux.cli.named_formats import NamedFormat, choose_format
from pureflux.cli.parsing import CommandError, Parser
from pureflux.cli.table import Table
from pureflux.client import listing
from pureflux.client.jobinfo import JobInfo
from pureflux.formats.errors import FormatError
from pureflux.protocol.connection import Connection

Test = Callable[[JobInfo], bool]

_SYNTAX_ERROR: Final = 2
_FORMATS: Final = job_fields.FORMATS | {
    "default": NamedFormat("{id.f58}", "IDs alone"),
    "full": NamedFormat(job_fields.FORMATS["default"].format, "What flux jobs shows"),
}


def main(argv: list[str]) -> int:
    parser = matching_parser("pgrep", "List the jobs that match: by default, among your active ones.")
    add = parser.add_argument
    add("-a", dest="every_state", action="store_true", help="search finished jobs too")
    add("-n", "--no-header", action="store_true", help="print no header")
    add("-o", "--format", help="a format as `flux jobs` takes it, or its name; `help` lists the names")
    options = parser.parse_intermixed_args(argv)
    tests = compile_expression(options.expression)
    text = choose_format(options.format, "pgrep", _FORMATS, tool="jobs")
    if text is None:
        return 0
    table = Table(text, job_fields.FIELDS)
    with Connection() as connection:
        statuses = options.filter or ([] if options.every_state else ["active"])
        jobs = find(connection, options, tests, statuses, job_fields.attributes_behind(table.names))
    if jobs:
        table.print(table.sorted(jobs), header=not options.no_header and text != _FORMATS["default"].format)
    return 0 if jobs else 1


def matching_parser(command: str, description: str) -> Parser:
    parser = Parser(f"flux {command}", description)
    add = parser.add_argument
    names: dict[str, Any] = {"type": lambda text: text.split(","), "action": "extend", "default": []}
    add("expression", nargs="+", metavar="EXPRESSION", help="a regular expression for names, or JOBID..JOBID")
    add("-A", dest="user", action="store_const", const="all", help="search the jobs of all users")
    add("-u", "--user", help="search the jobs of this user, or of all")
    add("-f", "--filter", metavar="STATE|RESULT,...", help="only jobs with these states or results", **names)
    add("-q", "--queue", metavar="QUEUE,...", help="only jobs in these queues", **names)
    add("-c", "--count", type=_count, default=0, metavar="N", help="only the first N matches")
    add("--max-entries", type=_count, default=0, metavar="N", help="search only the first N jobs")
    return parser


def compile_expression(words: list[str]) -> list[Test]:
    ranges = {word: ids for word in words if (ids := _id_range(word)) is not None}
    patterns = [word.removeprefix("name:") for word in words if word not in ranges]
    if len(ranges) > 1 or len(patterns) > 1:
        kind = "pattern" if len(patterns) > 1 else "jobid range"
        raise CommandError(f"expression error: Only one {kind} can be provided", _SYNTAX_ERROR)
    return [*map(_range_test, ranges.values()), *map(_name_test, patterns)]


def find(
    connection: Connection,
    options: argparse.Namespace,
    tests: list[Test],
    statuses: list[str],
    attributes: Iterable[str] = (),
) -> list[JobInfo]:
    userid = listing.find_userid(options.user)
    constraint = listing.job_constraint(userid=userid, statuses=statuses, queues=options.queue)
    wanted = sorted({"name", "first_attempt", *attributes})
    jobs = listing.list_jobs(connection, wanted, constraint, limit=options.max_entries)
    return [job for job in jobs if all(test(job) for test in tests)][: options.count or None]


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError("must be a number of jobs, or 0 for all")
    return int(text)


def _id_range(word: str) -> range | None:
    first, _, last = word.partition("..")
    try:
        return range(jobid.parse(first), jobid.parse(last) + 1)
    except FormatError:
        return None


def _range_test(ids: range) -> Test:
    return lambda job: job.id in ids or (job.first_attempt or job.id) in ids


def _name_test(pattern: str) -> Test:
    try:
        search = functools.cache(re.compile(pattern).search)
    except (re.error, RecursionError, OverflowError) as error:
        raise CommandError(f"expression error: {error}", _SYNTAX_ERROR) from None
    return lambda job: search(job.name or "") is not None
