"""What all commands share: their argument parser, their errors and the dispatch of subcommands."""

import argparse
import importlib
import sys
from collections.abc import Mapping
from typing import Any, NoReturn


class CommandError(Exception):
    """Ends the command with this message and exit status. So do OSError and FormatError, with status 1."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class _Formatter(argparse.RawDescriptionHelpFormatter):
    # argparse makes a formatter for every option; with a width given, it need not import shutil.
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32, width=100)


class Parser(argparse.ArgumentParser):
    """`prog` is the command as typed, such as "flux job attach".

    A mistake in the arguments exits with `usage_status`: in flux-core, 2 for some commands and 1 for others.
    """

    def __init__(self, prog: str, description: str, *, usage_status: int = 2, **options: Any) -> None:
        self._usage_status = usage_status
        options = {"allow_abbrev": False, "formatter_class": _Formatter, **options}
        super().__init__(prog, description=description, **options)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see `{self.prog} --help`)", self._usage_status)


def command_table(commands: Mapping[str, str]) -> str:
    width = max(12, *map(len, commands))
    return "".join(f"  {name:<{width}} {summary}\n" for name, summary in commands.items())


def dispatch(prog: str, package: str, commands: Mapping[str, str], argv: list[str]) -> int:
    """Run `main(arguments)` of the module of `package` that argv[0] names. `commands` has their summaries."""
    if not argv or argv[0] in ("-h", "--help"):
        usage = f"usage: {prog} COMMAND [OPTION...]\n\n{command_table(commands)}"
        print(
            f"{usage}\n`{prog} COMMAND --help` lists a command's options.", file=None if argv else sys.stderr
        )
        return 0 if argv else 1
    name, *arguments = argv
    if name not in commands:
        import difflib

        close = difflib.get_close_matches(name, commands, 1)
        hint = f"did you mean `{prog} {close[0]}`?" if close else f"`{prog} --help` lists them"
        raise CommandError(f"{name!r} is not a command of pureflux; {hint}")
    return int(importlib.import_module(f"{package}.{name.replace('-', '_')}").main(arguments))
