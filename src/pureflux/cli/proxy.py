"""flux proxy"""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
from typing import Any

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable
from pureflux.client import uri
from pureflux.client.proxy import Proxy
from pureflux.instance import program
from pureflux.platform.environment import inherited_environment
from pureflux.platform.reaper import Reaper
from pureflux.protocol import ssh
from pureflux.protocol.connection import LOCAL_SCHEME, SSH_SCHEME

_PASSED_ON = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
#: These mean something only in the instance that we come from.
_OF_THIS_INSTANCE = ("FLUX_JOB_ID", "FLUX_KVS_NAMESPACE")


def main(argv: list[str]) -> int:
    description = (
        "Run COMMAND (or a shell) with `flux` talking to another instance, and exit with its status."
    )
    parser = Parser("flux proxy", description, usage_status=1)
    add = parser.add_argument
    add("-n", "--nohup", action="store_true", help="send no SIGHUP when the instance ends")
    add("-f", "--force", action="store_true", help="connect to any version of Flux, as is always done")
    add("target", metavar="TARGET", help="a job ID, or anything else that `flux uri` takes")
    add("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")
    options = parser.parse_args(argv)
    target = uri.resolve(options.target)
    if target.startswith(SSH_SCHEME) and not ssh.Address.parse(target).needs_ssh:
        target = uri.as_local(target)
    return asyncio.run(_serve(target, options.command, hang_up=not options.nohup))


async def _serve(target: str, words: list[str], *, hang_up: bool) -> int:
    loop = asyncio.get_running_loop()
    proxy = Proxy(target)
    await proxy.connect()
    environment = {
        name: text for name, text in inherited_environment().items() if name not in _OF_THIS_INSTANCE
    }
    environment["FLUX_URI"] = target
    with tempfile.TemporaryDirectory(prefix="flux-proxy-") as folder:
        if authority := uri.authority_of(target):
            await proxy.listen(f"{folder}/local")
            environment |= {"FLUX_URI": f"{LOCAL_SCHEME}{folder}/local", "FLUX_PROXY_REMOTE": authority}
        argv = program.command_line(words, environment, needs_terminal=False)
        command = program.Program(argv, environment, Reaper(loop))
        for signum in _PASSED_ON:
            loop.add_signal_handler(signum, command.signal, signum)
        for signum in _FROM_THE_KEYBOARD:
            # A terminal has sent these to the command as well.
            loop.add_signal_handler(signum, command.signal, 0 if os.isatty(0) else signum)
        lost = asyncio.create_task(proxy.lost.wait())
        either: list[asyncio.Future[Any]] = [lost, command.status]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not command.status.done():
            print(f"flux-proxy: lost the connection to {printable(target)}", file=sys.stderr)
            for signum in (signal.SIGHUP, signal.SIGCONT) if hang_up else ():
                command.signal(signum)
        return await command.status
