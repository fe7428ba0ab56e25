"""What the subcommands of `flux kvs` share."""

import argparse
import os
import sys

from pureflux.cli.parsing import Parser
from pureflux.client.kvs import Kvs
from pureflux.protocol.connection import Connection
from pureflux.protocol.kvs import Operation, Target


def kvs_parser(command: str, description: str, *, commits: bool = False) -> Parser:
    parser = Parser(f"flux kvs {command}", description, usage_status=1)
    parser.add_argument("-N", "--namespace", metavar="NAME", help="default: FLUX_KVS_NAMESPACE, or primary")
    if commits:
        parser.add_argument("-s", "--sequence", action="store_true", help="print the namespace's new version")
    return parser


def open_kvs(options: argparse.Namespace) -> Kvs:
    return Kvs(Connection(), options.namespace)


def commit(kvs: Kvs, options: argparse.Namespace, operations: list[Operation], flags: int = 0) -> None:
    root = kvs.commit(operations, flags)
    if options.sequence:
        print(root.rootseq)


def output_width(asked: int | None) -> int:
    """The value of --width, in which 0 means no limit."""
    if asked is not None and asked >= 0:
        return asked
    return (sys.stdout.isatty() and os.get_terminal_size().columns) or 80


def target_text(target: Target) -> str:
    return f"{target.namespace}::{target.target}" if target.namespace else target.target
