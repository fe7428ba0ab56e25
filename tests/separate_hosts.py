"""Hosts that share only the file system: each has its own network, name and /etc/hosts.

A namespace has no name outside. It lasts while a process holds it, and that process ends with the test.
"""

import os
import shutil
import subprocess
import time

from system_packages import require

from pureflux.protocol.connection import Connection
from pureflux.protocol.overlay import GroupName, Members

PORT = 8050
TABLE = f"""
[bootstrap]
curve_cert = "curve.cert"
default_port = {PORT}
default_bind = "tcp://eth0:%p"
default_connect = "tcp://%h:%p"
"""


class Namespace:
    def __init__(self, setup="true"):
        unshare = ["unshare", "--net", "--uts", "--mount", "sh", "-c", f"{setup} && echo made && exec cat"]
        self.holder = subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"made\n"
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount", "--wd=."]

    def sh(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)


class Broker:
    """`flux start` on one host. `flux` runs commands in it."""

    def __init__(self, hosts, name, options, env):
        self.uri = f"local://{hosts.sockets}/{name}-{len(hosts.processes)}"
        self.flux = type(hosts.flux)(hosts.flux.folder)
        self.flux.env["FLUX_URI"] = self.uri
        self._log = hosts.flux.folder / f"{name}-{len(hosts.processes)}.log"
        with self._log.open("w") as log:
            command = "flux", "start", "-c", "cluster.toml", f"-Slocal-uri={self.uri}", *options
            self.process = hosts.popen(name, *command, env=env, stdin=subprocess.DEVNULL, stderr=log)

    def connect(self):
        while True:
            try:
                return Connection(self.uri)
            except OSError:
                assert self.process.poll() is None, self._log.read_text()
                time.sleep(0.02)

    def wait_online(self, ranks):
        with self.connect() as client:
            assert Members(ranks) in client.stream("groups.get", GroupName("broker.online"), Members)
            client.perform("state-machine.wait")

    def wait_log(self, text):
        with self.connect() as client:
            follow = client.request("log.dmesg", {"follow": True, "nobacklog": False}, streaming=True)
            while text not in client.receive(follow).text:
                pass

    def ending(self):
        """Wait for its exit, and return its status and what it printed."""
        status, printed = self.process.wait(60), self._log.read_text()
        assert "Traceback" not in printed
        return status, printed


class Hosts:
    """h0, h1 and so on, at 192.0.2.10 and up, on a bridge that has a namespace of its own."""

    def __init__(self, flux, sockets, count):
        tools = "unshare", "nsenter", "ip", "nft", "tcpdump"
        require(os.geteuid() == 0 and all(map(shutil.which, tools)), f"root, and {', '.join(tools)}")
        require(subprocess.run(["unshare", "--net", "--mount", "true"]).returncode == 0, "namespaces")
        self.flux, self.sockets, self.processes = flux, sockets, []
        addresses = {f"h{index}": f"192.0.2.{10 + index}" for index in range(count)}
        names = flux.folder / "hosts"
        names.write_text(
            "127.0.0.1 localhost\n" + "".join(f"{at} {name}\n" for name, at in addresses.items())
        )
        self.spaces = {"switch": Namespace("ip link add bridge0 type bridge && ip link set bridge0 up")}
        for name, address in addresses.items():
            host = self.spaces[name] = Namespace(f"hostname {name} && mount --bind '{names}' /etc/hosts")
            self.spaces["switch"].sh(
                f"ip link add to-{name} master bridge0 up type veth peer name eth0 netns {host.holder.pid}"
            )
            host.sh(f"ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up")
        flux("keygen", "curve.cert")

    def table(self, hosts):
        (self.flux.folder / "cluster.toml").write_text(f"{TABLE}hosts = [{hosts}]\n")

    def start(self, name, *options, env=None):
        return Broker(self, name, options, env)

    def popen(self, name, *command, env=None, **options):
        environment = self.flux.env | {"TMPDIR": str(self.sockets)} | (env or {})
        command = [*self.spaces[name].enter, *command]
        self.processes.append(subprocess.Popen(command, cwd=self.flux.folder, env=environment, **options))
        return self.processes[-1]

    def cut_off(self, name):
        """Drop its packets without a word, as a pulled cable does."""
        self.spaces[name].sh(
            "nft 'add table inet cut;"
            " add chain inet cut inward { type filter hook input priority 0; policy drop; };"
            " add chain inet cut outward { type filter hook output priority 0; policy drop; }'"
        )

    def reconnect(self, name):
        self.spaces[name].sh("nft delete table inet cut")

    def close(self):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.communicate(timeout=30)
            except subprocess.TimeoutExpired:
                process.kill()
        for space in self.spaces.values():
            space.holder.communicate()
