"""A real Slurm cluster, in namespaces of its own.

Each node has its own host name and network, joined by a bridge that leads nowhere else. All the daemons and
jobs are in one PID namespace, so they end with its first process.
"""

import os
import shutil
import subprocess
import sys
import time

from system_packages import require

NODES = ("node1", "node2", "node3")

_PATH = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}:/usr/sbin:/sbin"
_PROGRAMS = ("munged", "slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter")
_NAMESPACES = ("--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child")
_FOREIGN = ("FLUX_", "SLURM", "SRUN_", "SBATCH_", "SALLOC_")
_START_SECONDS = 90

_CONFIG = """\
ClusterName=test
SlurmctldHost=head
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/head.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
LaunchParameters=use_interactive_step
MessageTimeout=60
GresTypes=gpu
NodeName={nodes} {hardware} Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""

# It ends when its standard input does, even if the test run is killed.
_HEAD = """\
set -e
hostname head
mount --bind hosts /etc/hosts
mount -t tmpfs none /sys/fs/cgroup
ip link set lo up
ip link add switch type bridge
ip address add 10.0.0.254/24 dev switch
ip link set switch up
munged --foreground --force --socket="$PWD/munge.socket" --key-file=munge.key \\
    --pid-file=munge.pid --seed-file=munge.seed &
until test -S munge.socket; do sleep 0.05; done
slurmctld -D &
for node; do unshare --net --uts sh node.sh "$node" & done
echo started
read -r _
"""

_NODE = """\
set -e
hostname "$1"
ip link add eth0 type veth peer name "$1" netns 1
nsenter --target 1 --net ip link set "$1" master switch up
ip address add "10.0.0.${1#node}/24" dev eth0
ip link set lo up
ip link set eth0 up
ip route add default via 10.0.0.254
exec slurmd -D -N "$1"
"""


class SlurmCluster:
    """`run("srun", ...)` runs a command on the head node."""

    def __init__(self, folder):
        present = all(shutil.which(name, path=_PATH) for name in _PROGRAMS)
        require(present, "Debian's slurm-wlm, munge and iproute2")
        require(subprocess.run(["unshare", *_NAMESPACES, "true"]).returncode == 0, "root, to make namespaces")
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        self.env |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _PATH}
        self.env["TMPDIR"] = str(folder / "tmp")
        self._configure()
        with open(folder / "log", "w") as log:
            self._head = subprocess.Popen(
                ["unshare", *_NAMESPACES, "sh", "head.sh", *NODES],
                cwd=folder,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def wait_until_ready(self):
        assert self._head.stdout.readline() == b"started\n", (self.folder / "log").read_text()
        deadline = time.monotonic() + _START_SECONDS
        while self.run("sinfo", "--noheader", "--format=%D %t").stdout != f"{len(NODES)} idle\n":
            in_time = self._head.poll() is None and time.monotonic() < deadline
            assert in_time, f"Slurm is not ready:\n{(self.folder / 'log').read_text()[-3000:]}"
            time.sleep(0.1)

    def popen(self, *command):
        spaces = f"/proc/{self._head.pid}/ns"
        enter = ["nsenter", f"--target={self._head.pid}", "--net", "--uts", "--ipc", "--mount"]
        return subprocess.Popen(
            [*enter, f"--pid={spaces}/pid_for_children", f"--wd={self.folder}", *map(str, command)],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command):
        process = self.popen(*command)
        output, errors = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def stop(self):
        self._head.stdin.close()
        self._head.stdout.close()
        self._head.wait()

    def _configure(self):
        found = subprocess.run(["slurmd", "-C"], env=self.env, capture_output=True, text=True, check=True)
        hardware = found.stdout.splitlines()[0].partition(" ")[2]
        addresses = "".join(f"10.0.0.{node.removeprefix('node')} {node}\n" for node in NODES)
        files = {
            "slurm.conf": _CONFIG.format(folder=self.folder, nodes=",".join(NODES), hardware=hardware),
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",  # version 2's would ask systemd for a scope
            "gres.conf": "Name=gpu File=/dev/full\nName=gpu File=/dev/zero\n",
            "hosts": f"127.0.0.1 localhost\n10.0.0.254 head\n{addresses}",
            "munge.key": os.urandom(64).hex(),
            "head.sh": _HEAD,
            "node.sh": _NODE,
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        (self.folder / "munge.key").chmod(0o600)
        for name in ("state", "tmp", *NODES):
            (self.folder / name).mkdir()
