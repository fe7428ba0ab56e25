"""Commands whose standard streams are closed, or cannot carry all text."""

import subprocess

import pytest


def in_shell(flux, script):
    return subprocess.run(["sh", "-c", script], cwd=flux.folder, env=flux.env, text=True, capture_output=True)


@pytest.mark.parametrize("closed", ["<&-", "<&- >&- 2>&-"])
def test_an_instance_runs_with_closed_streams(flux, closed):
    done = in_shell(flux, f"flux start flux run sh -c 'echo lost; exit 3' {closed}")
    assert done.returncode == 3, done.stderr


def test_closed_output_is_discarded_and_closed_input_is_an_error(instance):
    done = in_shell(instance, "flux jobs >&-")
    assert (done.returncode, done.stderr) == (0, "")
    done = in_shell(instance, "flux kvs put --raw a=- <&-")
    assert (done.returncode, done.stderr) == (1, "flux-kvs: Bad file descriptor\n")
    done = in_shell(instance, "flux kvs get a 2>&-")
    assert (done.returncode, done.stdout) == (1, "")


def test_a_name_that_the_locale_lacks_is_escaped(instance):
    instance("submit", "--job-name=Δt", "true")
    assert instance("jobs", "-ano", "{name}", env={"PYTHONIOENCODING": "latin-1"}) == r"\u0394t"


def test_every_job_of_a_sweep_gets_what_came_from_a_pipe(instance):
    options = "--cc=1-3", "--quiet", "--watch", "-n{cc}", "--add-file=x=/dev/stdin"
    assert instance("submit", *options, "cat", "{{tmpdir}}/x", input="hi\n").split() == ["hi"] * 6
