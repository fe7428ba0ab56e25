"""flux uri"""

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable
from pureflux.client import uri

_TARGETS = """\
targets:
  JOBID, JOBID/JOBID, /JOBID, ..   an instance, by its path from this one or from the top
  pid:PID                          the instance of a process, or of a broker
"""


def main(argv: list[str]) -> int:
    parser = Parser("flux uri", "Print the URI of an instance.", epilog=_TARGETS)
    parser.add_argument("target", metavar="TARGET")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--local", action="store_true", help="as a local:// URI, valid on the instance's host")
    form.add_argument("--remote", action="store_true", help="as an ssh:// URI")
    parser.add_argument("--wait", action="store_true", help="wait until the job has started its instance")
    options = parser.parse_args(argv)
    found = uri.resolve(options.target, local=options.local, wait=options.wait)
    print(printable(uri.as_remote(found) if options.remote else found))
    return 0
