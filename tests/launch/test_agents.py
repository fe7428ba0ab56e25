"""The node agent under limits and in odd surroundings."""

import os
import resource
import subprocess

import pytest
from conftest import BIN


def limited(flux, ulimit, script):
    command = [
        "sh",
        "-c",
        f'ulimit {ulimit}; exec "$@"',
        "-",
        BIN / "flux",
        "start",
        "--cluster=node/core=600",
    ]
    options = {"cwd": flux.folder, "env": flux.env, "stdin": subprocess.DEVNULL, "text": True}
    return subprocess.run([*command, script], capture_output=True, **options)


def test_more_tasks_than_one_agent_has_descriptors_for(flux):
    script = """
        flux submit --cc=1-5 -n100 sleep 300 >ids
        for id in $(cat ids); do flux job wait-event -q -p exec $id shell.start; done
        flux run sh -c 'ulimit -n'
        flux cancel --all
        flux run -n400 true"""
    done = limited(flux, "-n 1024", script)
    assert done.stdout == "1024\n"
    assert "400 tasks need 1681 open files, but the hard limit is 1024" in done.stderr


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096, reason="needs a higher hard limit")
def test_a_job_too_wide_for_the_soft_limit_still_gets_that_limit(flux):
    done = limited(flux, "-Sn 1024", "flux run -n350 sh -c 'ulimit -n'")
    assert done.stdout.split() == ["1024"] * 350


def test_the_agent_ignores_the_users_modules(flux, start):
    (flux.folder / "uvloop.py").write_text("raise SystemExit('the wrong module')")
    instance = start("--cluster=node/core", env={"PYTHONINSPECT": "", "PYTHONIOENCODING": "ascii"})
    assert instance("run", "printenv", "X", env={"X": "é", "PYTHONIOENCODING": "utf-8"}) == "é"


def test_a_template_that_the_agent_forgot_is_sent_again(instance):
    held = instance("submit", "--cc=1-2", "--urgency=0", "printenv", "FLUX_JOB_CC").split()
    instance("job", "urgency", held[0], "16")
    assert instance("job", "attach", held[0]) == "1"
    instance("bulksubmit", "--wait", "-t", "{}m", "true", ":::", *range(1, 80))
    instance("job", "urgency", held[1], "16")
    assert instance("job", "attach", held[1]) == "2"


def test_a_failed_start_leaves_no_descriptor_open(instance):
    descriptors = f"/proc/{instance('run', 'sh', '-c', 'echo $PPID')}/fd"
    before = set(os.listdir(descriptors))
    for options in ["-n2"], ["--output=out"], ["-opty"], ["--input=missing"]:
        instance.refused("run", *options, "./missing")
        instance("queue", "drain")
        assert set(os.listdir(descriptors)) <= before, options
