"""flux job raise"""

import argparse

from pureflux.cli.job_arguments import JobArgument, ask_for_each
from pureflux.cli.parsing import CommandError, Parser
from pureflux.protocol.jobs import Raise


def main(argv: list[str]) -> int:
    parser = Parser("flux job raise", "Raise an exception on jobs. Severity 0 ends them.", usage_status=1)
    add = parser.add_argument
    add("first", type=JobArgument, metavar="JOBID")
    add("more", nargs="*", default=[], metavar="WORD", help="more IDs, then a note; -- marks where it begins")
    add("-s", "--severity", type=int, default=0, metavar="N", help="from 0, fatal (the default), to 7")
    add("-t", "--type", default="cancel", help="one word (default: cancel)")
    add("-m", "--message", metavar="NOTE", help="the note")
    end = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_intermixed_args(argv[:end])
    jobs = [options.first, *_leading_ids(options.more)]
    words = options.more[len(jobs) - 1 :] + argv[end + 1 :]
    if words and options.message is not None:
        raise CommandError("Do not set note on command line and with --message")
    note = " ".join(words) or options.message
    requests = [Raise(job.id, options.type, options.severity, note) for job in jobs]
    return ask_for_each("flux-job: raise", "job-manager.raise", jobs, requests)


def _leading_ids(words: list[str]) -> list[JobArgument]:
    jobs = []
    for word in words:
        try:
            jobs.append(JobArgument(word))
        except argparse.ArgumentTypeError:
            break
    return jobs
