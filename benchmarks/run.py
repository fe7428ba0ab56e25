"""Measures pureflux beside its peers, in turns within one run, and prints medians and ratios.

Set FLUX_PEER to the `flux` command of an installed flux-core to have it measured too.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

OURS = str(Path(sys.executable).with_name("flux"))
PEER = os.environ.get("FLUX_PEER")
CORES = len(os.sched_getaffinity(0))
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "FLUX_URI"}

#: flux-core needs minutes for the whole sweep, so its rate is taken from this fraction of it.
PEER_SHARE = 10

Measure = Callable[[], float]


def seconds(*command: str, stdin: str = "", env: dict[str, str] = ENVIRONMENT) -> float:
    start = time.perf_counter()
    subprocess.run(command, input=stdin, text=True, stdout=subprocess.DEVNULL, env=env, check=True)
    return time.perf_counter() - start


def xargs_rate(jobs: int) -> float:
    return jobs / seconds("xargs", f"-P{CORES}", "-n1", "true", stdin="x\n" * jobs)


def sweep_rate(flux: str, jobs: int, state_parent: str) -> float:
    """Times the one command, inside a durable instance that is already up."""
    with tempfile.TemporaryDirectory(dir=state_parent, prefix=".bench-") as statedir:
        start = [flux, "start", f"-Sstatedir={statedir}", "sh", "-c", 'echo "$FLUX_URI"; exec cat']
        pipe = subprocess.PIPE
        with subprocess.Popen(start, stdin=pipe, stdout=pipe, text=True, env=ENVIRONMENT) as instance:
            assert instance.stdout
            inside = ENVIRONMENT | {"FLUX_URI": instance.stdout.readline().strip()}
            elapsed = seconds(flux, "submit", f"--cc=1-{jobs}", "--wait", "true", env=inside)
            listing = [flux, "jobs", "--filter=completed", "--count=0", "-no", "{id}"]
            completed = len(subprocess.check_output(listing, env=inside).split())
    if completed != jobs:
        sys.exit(f"{flux} completed {completed} of {jobs} jobs")
    return jobs / elapsed


def compare(title: str, unit: str, rounds: int, measures: dict[str, Measure]) -> None:
    """The first measure is pureflux's."""
    samples: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].append(measure())
    ours = statistics.median(samples["pureflux"])
    print(f"\n{title}, in {unit}: median (range) of {rounds}")
    for name, values in samples.items():
        median = statistics.median(values)
        ratio = "" if name == "pureflux" else f"pureflux / {name} = {ours / median:.2f}"
        spread = f"({min(values):.0f}-{max(values):.0f})"
        print(f"  {name:<16}{median:>7.0f} {spread:<14}{ratio}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000, help="the size of the sweep")
    parser.add_argument("--rounds", type=int, default=5, help="how often each is measured")
    parser.add_argument("--state-parent", default=".", help="where to put the state directories")
    options = parser.parse_args()
    jobs, parent = options.jobs, options.state_parent
    print(
        f"{CORES} cores, {platform.machine()}, Linux {platform.release()}, Python {platform.python_version()}"
    )

    sweeps: dict[str, Measure] = {
        "pureflux": lambda: sweep_rate(OURS, jobs, parent),
        "xargs": lambda: xargs_rate(jobs),
    }
    starts: dict[str, Measure] = {
        "pureflux": lambda: 1000 * seconds(OURS, "start", "true"),
        "python -c pass": lambda: 1000 * seconds(sys.executable, "-c", "pass"),
    }
    if peer := PEER:
        sweeps["flux-core"] = lambda: sweep_rate(peer, max(jobs // PEER_SHARE, 1), parent)
        starts["flux-core"] = lambda: 1000 * seconds(peer, "start", "true")
    compare(
        f"flux submit --cc=1-{jobs} --wait true, with a state directory", "jobs/s", options.rounds, sweeps
    )
    compare("flux start true", "ms", 2 * options.rounds + 1, starts)


if __name__ == "__main__":
    main()
