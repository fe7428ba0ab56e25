"""flux keygen"""

import os
import sys
import tempfile
import time

import zmq

from pureflux import __version__
from pureflux.cli.parsing import CommandError, Parser
from pureflux.formats import certificate


def main(argv: list[str]) -> int:
    parser = Parser("flux keygen", "Make the certificate that a cluster's brokers share.", usage_status=1)
    add = parser.add_argument
    add("-n", "--name", help="the certificate's name, such as the cluster's (this host's name)")
    add("--meta", metavar="KEY=VAL,...", action="append", default=[], help="add metadata")
    add("path", metavar="PATH", nargs="?", help="the file to write, or to replace")
    options = parser.parse_args(argv)

    host = os.uname().nodename
    metadata = {
        "name": options.name or host,
        "keygen.hostname": host,
        "keygen.time": time.strftime("%Y-%m-%dT%H:%M:%S"),
        "keygen.userid": str(os.getuid()),
        "keygen.pureflux-version": __version__,
        "keygen.zmq-version": zmq.zmq_version(),
    }
    metadata.update(pair.partition("=")[::2] for pairs in options.meta for pair in pairs.split(","))
    public, secret = zmq.curve_keypair()
    data = certificate.encode(certificate.Certificate(public.decode(), secret.decode(), metadata))
    if options.path is None:
        print("flux-keygen: the certificate was not saved, since no PATH was given", file=sys.stderr)
    else:
        _write_privately(options.path, data)
    return 0


def _write_privately(path: str, data: bytes) -> None:
    """Make a new file, since others may have an old one open."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise CommandError(f"{path} is not a regular file")
    target = os.path.realpath(path)
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(data)
            os.replace(file.name, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
