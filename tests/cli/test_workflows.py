"""Retries, caps, plugins' answers and flux watch, as the commands show them."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
#: The start of a script in which $n is the number of the attempt.
COUNT = "echo >>tries$FLUX_JOB_CC; n=$(wc -l <tries$FLUX_JOB_CC); "
PICKY = """
from pureflux.plugin import Plugin, Refused

class Picky(Plugin):
    def validate(self, request):
        request.warn("mind the quota")
        if request.jobspec["tasks"][0]["command"][-1] == "2":
            raise Refused("two is taken")
"""


@pytest.fixture
def configured(start, tmp_path):
    def start_with(toml):
        (tmp_path / "site.toml").write_text(toml)
        return start("--cluster=node/core=4", "-c", tmp_path / "site.toml")

    return start_with


def test_the_manual_runs_as_written(instance):
    manual = (Path(__file__).parents[2] / "docs/workflows.md").read_text()
    examples = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    promised = re.findall(r"# prints: (.*)", manual)
    done = subprocess.run(
        ["sh", "-ec", "".join(examples)],
        cwd=instance.folder,
        env=instance.env,
        input="",
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if not line.startswith("ƒ")] == promised


def test_every_command_follows_the_attempts_from_the_first_id(instance):
    done = instance.run("run", "--retry=2", "sh", "-c", COUNT + "echo try $n; exit $((10 - n))")
    third, second, first = instance("job", "last", "3").split()
    assert (done.returncode, done.stdout) == (7, "try 1\ntry 2\ntry 3\n")
    assert done.stderr.splitlines() == [
        f"flux-job: {first}: attempt 1 failed: task(s) exited with exit code 9; trying again as {second}",
        f"flux-job: {first}: attempt 2 failed: task(s) exited with exit code 8; trying again as {third}",
        "flux-job: task(s) exited with exit code 7",
    ]
    for command in ("job", "attach", first), ("watch", first), ("watch", "--all"):
        again = instance.run(*command)
        assert (again.returncode, again.stdout) == (7, done.stdout)
    assert instance.run("job", "status", first, second).returncode == 7
    listed = instance("jobs", "-no", "{attempt} {first_attempt} {next_attempt:h}", first, third)
    assert listed.splitlines() == [f"1 {first} {second}", f"3 {first} -"]


@pytest.mark.parametrize("wait", ["--wait", "--watch", "--wait-event=finish"])
@pytest.mark.parametrize("ids", ["1", "1-3"])
def test_a_wait_ends_with_the_last_attempt(instance, wait, ids):
    script = COUNT + "echo {cc}.$n; [ $n = 3 ]"
    lines = instance("submit", "--quiet", wait, f"--cc={ids}", "--retry=5", "sh", "-c", script).split()
    assert {path.read_text() for path in instance.folder.glob("tries*")} == {"\n\n\n"}
    assert [line for line in lines if line[0] == "1"] == (["1.1", "1.2", "1.3"] if wait == "--watch" else [])


@pytest.mark.parametrize("feed", ["cat data | {}", "(read -r skipped; {}) <headed"])
def test_every_attempt_gets_the_same_input(instance, feed):
    data = "".join(f"{number}\n" for number in range(300_000))
    (instance.folder / "data").write_text(data)
    (instance.folder / "headed").write_text(f"header\n{data}")
    (instance.folder / "job").write_text(COUNT + "[ $n = 1 ] && head -n1 || cat >got$n; [ $n = 3 ]")
    script = feed.format("flux run --retry=2 sh job")
    assert subprocess.check_output(script, shell=True, cwd=instance.folder, env=instance.env) == b"0\n"
    assert [(instance.folder / name).read_text() == data for name in ("got2", "got3")] == [True, True]


def test_input_that_cannot_be_kept_ends_the_retries(instance):
    script = (
        "ulimit -f 8; head -c 1000000 /dev/zero | flux run --rlimit=-fsize --retry=9 sh -c 'wc -c; false'"
    )
    with subprocess.Popen(script, shell=True, cwd=instance.folder, env=instance.env, **PIPES) as process:
        assert process.stdout.readline() == "1000000\n"
        assert "stdin could not be kept" in process.stderr.read()


def test_attempts_do_not_share_a_labelled_line(instance):
    assert instance.run("run", "-l", "--retry=1", "sh", "-c", "printf a; false").stdout == "0: a\n0: a"


def test_signals_reach_the_current_attempt_and_sigterm_ends_the_job(instance):
    script = COUNT + "[ $n = 1 ] && exit 1; trap 'echo usr1' USR1; echo ready; while :; do sleep 0.05; done"
    with instance.popen("run", "--retry=50", "sh", "-c", script, **PIPES) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "usr1\n"
        process.terminate()
        assert process.wait() != 0
        assert "type=cancel severity=0 interrupted by SIGTERM" in process.stderr.read()


def test_run_does_not_wait_for_the_epilog(configured, tmp_path):
    gate = tmp_path / "gate"
    instance = configured(
        f'job-manager.epilog.command = ["sh", "-c", "until [ -e {gate} ]; do sleep 0.1; done"]'
    )
    try:
        assert instance("run", "--retry=1", "echo", "done") == "done"
        assert instance.run("run", "false").returncode == 1
        assert instance("jobs", "-no", "{state}").split() == ["CLEANUP", "CLEANUP"]
    finally:
        gate.touch()


def test_run_names_its_stopped_queue(configured):
    instance = configured('policy.jobspec.defaults.system.queue = "night"\n[queues.night]\n[queues.day]')
    instance("queue", "stop", "night")
    with instance.popen("run", "true", **PIPES) as process:
        try:
            assert "waits because queue night is stopped" in process.stderr.readline()
        finally:
            instance("queue", "start", "night")
        assert process.wait() == 0


def test_a_plugin_warns_once_and_refuses_one_row(configured, tmp_path):
    (tmp_path / "picky.py").write_text(PICKY)
    instance = configured(f'[[job-manager.plugins]]\nload = "{tmp_path}/picky.py"')
    done = instance.run("submit", "--cc=1-3", "--quiet", "--watch", "echo", "{cc}")
    assert (done.returncode, sorted(done.stdout.split())) == (1, ["1", "3"])
    assert done.stderr == "flux-submit: warning: mind the quota\nflux-submit: cc=2: two is taken\n"
    assert instance.run("run", "true").stderr == "flux-run: warning: mind the quota\n"


def test_watch_selects_jobs(instance):
    assert "selection option is required" in instance.refused("watch")
    assert instance.run("watch", "--active").stderr == "flux-watch: No matching jobs\n"
    good, bad = instance("submit", "--cc=0,3", "sh", "-c", "echo job {cc}; exit {cc}").split()
    assert instance.run("watch", "--all").returncode == 3
    assert instance("watch", "--filter=completed", "--since", "-1h", "-l") == f"{good}: 0: job 0"
    assert "JobID 99 unknown" in instance.refused("watch", good, "99")
    assert "status=768" in instance.refused("watch", "-v", bad)
