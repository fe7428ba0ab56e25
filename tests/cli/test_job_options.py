"""The jobspecs that options describe, for one job and for sweeps. No instance is needed."""

import json
import os

import pytest

from pureflux.cli.submission import build, inputs, options, sweep
from pureflux.cli.submission.fields import Copy, Fields
from pureflux.formats.errors import FormatError
from pureflux.formats.sweep import Variant

JOBSPEC = """\ufeffversion: 1\r
resources: [{type: slot, label: s, count: 2, with: [{type: core, count: 1}]}]\r
tasks: [{slot: s, count: {per_slot: 1}, command: echo hi}]  # a comment\r
attributes:\r
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(*argv):
    parser = options.job_parser("flux submit", "")
    options.add_sweep_options(parser)
    return options.parse(parser, list(argv))


def built(*argv):
    return build.build(parsed(*argv))[0]


def planned(argv, items):
    """The batches of a sweep over one list of inputs."""
    planner = sweep.Planner(parsed(*argv), Fields(has_cc=False, input_lists=1), print)
    return list(planner.batches(Copy(None, seq, [item]) for seq, item in enumerate(items)))


def jobspecs(batches):
    return [Variant(batch.template, row).jobspec() for batch in batches for row in batch.rows]


def test_options_end_at_the_command():
    assert built("-n2", "ls", "-n3", "--", "{cc}").tasks[0].command == ("ls", "-n3", "--", "{cc}")
    assert built("--", "-odd").tasks[0].command == ("-odd",)


@pytest.mark.parametrize(
    ("text", "seconds"), [("2", 120), ("1.5", 90), ("90s", 90), ("2h", 7200), ("inf", 0)]
)
def test_time_limit(text, seconds):
    assert built("-t", text, "true").duration == seconds


def test_shell_options():
    argv = "--rlimit=-* --output=o --error=e -l --input=i --signal=USR2@3m --taskmap=cyclic:2 -o a.b -o c=[1]"
    assert built(*argv.split(), "-o", "d=text", "true").shell_options == {
        "output": {
            "stdout": {"type": "file", "path": "o", "label": True},
            "stderr": {"type": "file", "path": "e", "label": True},
        },
        "input": {"stdin": {"type": "file", "path": "i"}},
        "signal": {"signum": 12, "timeleft": 180},
        "taskmap": {"scheme": "cyclic", "value": "2"},
        "a": {"b": 1},
        "c": [1],
        "d": "text",
    }


def test_attributes(tmp_path):
    (tmp_path / "value").write_text('{"x": 1}')
    argv = (
        "--job-name=n -q q -B b --cwd=sub -S user.a=2 -S user=me -S ^k=value --requires=x --requires=rank:1"
    )
    jobspec = built(*argv.split(), "true")
    assert jobspec.document["attributes"]["user"] == {"a": 2}
    assert (jobspec.name, jobspec.cwd) == ("n", f"{os.getcwd()}/sub")
    assert [jobspec.system[key] for key in ("queue", "bank", "user", "k")] == ["q", "b", "me", {"x": 1}]
    assert jobspec.system["constraints"] == {"and": [{"properties": ["x"]}, {"ranks": ["1"]}]}


def test_added_files(tmp_path):
    (tmp_path / "a.txt").write_text("data")
    (tmp_path / "a.txt").chmod(0o640)
    files = built("--add-file=a.txt", "--add-file=b:755=a.txt", "--add-file=c=x=1\n", "true").files
    assert {name: (entry["mode"] & 0o777, entry["data"]) for name, entry in files.items()} == {
        "a.txt": (0o640, "data"),
        "b": (0o755, "data"),
        "c": (0o600, "x=1\n"),
    }


def test_a_jobspec_gets_only_what_it_lacks(tmp_path):
    (tmp_path / "job.yaml").write_text(JOBSPEC)
    jobspec = built("--jobspec=job.yaml")
    assert (jobspec.cwd, "PATH" in jobspec.environment) == (os.getcwd(), True)
    (tmp_path / "job.yaml").write_text(JOBSPEC + "  system: {cwd: /x, environment: {A: 1}, duration: 5}")
    jobspec = built("--jobspec=job.yaml")
    assert (jobspec.cwd, jobspec.environment, jobspec.duration) == ("/x", {"A": "1"}, 5)


def test_options_override_a_jobspec(tmp_path):
    (tmp_path / "job.yaml").write_text(JOBSPEC + "  system: {cwd: /x, environment: {A: 1}, duration: 5}")
    jobspec = built("--jobspec=job.yaml", "-n3", "-t1", "--cwd=/y", "--env=B=$A", "date")
    assert (jobspec.cwd, jobspec.environment, jobspec.duration) == ("/y", {"A": "1", "B": "1"}, 60)
    assert (jobspec.resources[0].count.minimum, jobspec.tasks[0].command) == (3, ("date",))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("", "command and arguments are missing"),
        ("-nx true", "--ntasks: 'x' is not a whole number"),
        ("-t soon true", "--time-limit: invalid duration"),
        ("--mem=lots true", "--mem: invalid size"),
        ("--signal=NOPE true", "--signal: 'NOPE' is not a signal"),
        ("-S a=1 -S a.b=2 true", "attributes.system.a already has a value"),
        ("--resources-shape=node=2 true", "no slot"),
        ("--resources-shape=slot/core --mem=1G true", "put it there"),
        ("--urgency=32 true", "--urgency"),
        ("--flags=debugg true", "did you mean 'debug'"),
        ("--input=0-1 true", "only for flux run"),
        ("echo \udcff", r"command\[1\].*not UTF-8"),
        ("echo {1}", "numbered from 0 to 0"),
        ("echo {.nope}", "unknown method"),
        ("echo {:03d}", "invalid replacement string"),
    ],
)
def test_mistakes(argv, message):
    with pytest.raises(FormatError, match=message):
        planned(argv.split(), ["a"])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{} {0} {seq} {seq1:03d}", "d/a.b.c d/a.b.c 0 001"),
        ("{.%} {./} {./%} {0.//}", "d/a.b a.b.c a.b d"),
        (
            "{print $1} ${VAR} ${1:-x} {cc} {{id}} {{0}} { }",
            "{print $1} ${VAR} ${1:-x} {cc} {{id}} {{0}} { }",
        ),
        ('{"a":{"b":{seq}}}', '{"a":{"b":0}}'),
    ],
)
def test_replacement_strings(template, expected):
    (jobspec,) = jobspecs(planned(["echo", template], ["d/a.b.c"]))
    assert jobspec.tasks[0].command[1] == expected


@pytest.mark.parametrize("extra", [[], ["--env=T={}{{id}}"], ["--env=N{seq}={}"]])
def test_an_input_is_never_read_as_a_template(extra):
    items = ["{0}", "{seq}", "$HOME", "{", "/abs"]
    found = jobspecs(planned([*extra, "--env=A={}", "--cwd={}", "echo", "{}"], items))
    assert [jobspec.tasks[0].command[1] for jobspec in found] == items
    assert [jobspec.environment["A"] for jobspec in found] == items
    assert [jobspec.environment.get(f"N{seq}", items[seq]) for seq, jobspec in enumerate(found)] == items
    assert [jobspec.cwd for jobspec in found] == [os.path.join(os.getcwd(), item) for item in items]


def test_text_shares_one_template_in_bounded_batches():
    argv = ["--output={}.out", "--job-name=j{}", "--env=A={seq}", "echo", "{}"]
    batches = planned(argv, map(str, range(sweep.BATCH_JOBS + 1)))
    assert [len(batch.rows) for batch in batches] == [sweep.BATCH_JOBS, 1]
    assert batches[0].template is batches[1].template
    assert [len(batch.rows) for batch in planned(argv, ["x" * (1 << 20)] * 3)] == [2, 1]


def test_sizes_split_a_sweep_and_keep_its_order():
    one, two, bad, again = planned(["-n{}", "echo", "{seq}"], "112x1")
    assert [batch.rows for batch in (one, two, again)] == [[("0",), ("1",)], [("2",)], [("4",)]]
    assert (one.template is again.template, two.template.jobspec.resources[0].count.minimum) == (True, 2)
    assert (bad.copy.seq, str(bad.reason)) == (3, "--ntasks: 'x' is not a whole number")


def combined(arguments, separator="\n"):
    _, lists = inputs.split_arguments(arguments.split(), separator)
    return ["".join(combination) for combination in inputs.combinations(lists)]


def test_lists_are_crossed_or_linked():
    assert combined("::: a b ::: 1 2") == ["a1", "a2", "b1", "b2"]
    assert combined("::: a b :::+ 1 2 3 ::: c d") == ["a1c", "a2d", "b3c", "b1d"]


@pytest.mark.parametrize(
    ("content", "separator", "expected"),
    [
        ("\ufeffa b\r\n\r\n é\r\n", "\n", ["a b", " é"]),
        ("a b\n\tc\n", "none", ["a", "b", "c"]),
        ("a,,b\r\n", ",", ["a", "b"]),
        ("a\r\n\0b\0", "\\0", ["a\r\n", "b"]),
    ],
)
def test_input_files(tmp_path, content, separator, expected):
    (tmp_path / "list").write_bytes(content.encode())
    assert combined(":::: list", separator) == expected


def test_dry_runs_need_no_instance(flux):
    jobspec = json.loads(
        flux("run", "--dry-run", "--jobspec=-", input=JOBSPEC, env={"LC_ALL": "", "LANG": "C"})
    )
    assert "LC_CTYPE" not in jobspec["attributes"]["system"]["environment"]
    lines = flux("submit", "--dry-run", "--cc=1,5", "-n{cc}", "--jobspec=-", input=JOBSPEC).splitlines()
    assert [json.loads(line)["resources"][0]["count"] for line in lines] == [1, 5]
    shown = flux(
        "bulksubmit", "--dry-run", "--define=p=2**int(x)", "-n{.p}", "--cc=1-2", "a", "{cc}", input="3"
    )
    assert shown == "bulksubmit: submit -n8 --cc=1-2 a {cc}"


def test_a_variable_that_is_not_text_is_named_with_its_fix(flux):
    env = {"ODD": os.fsdecode(b"\xff")}
    assert "--env-remove='ODD'" in flux.refused("run", "--dry-run", "true", env=env)
    assert "ODD" not in flux("run", "--dry-run", "--env-remove=ODD", "true", env=env)


@pytest.mark.parametrize(
    ("text", "dependency"),
    [
        ("singleton", {"scheme": "singleton", "value": ""}),
        ("AfterOK:ƒ2oLkTLb", {"scheme": "afterok", "value": "ƒ2oLkTLb"}),
        (
            "string:a:b?type=out&scope=user;on=any",
            {"scheme": "string", "value": "a:b", "type": "out", "scope": "user", "on": "any"},
        ),
        ("own:12?x=1&x=2&y=a%26b+c", {"scheme": "own", "value": "12", "x": [1, 2], "y": "a&b c"}),
    ],
)
def test_a_dependency_is_a_uri(text, dependency):
    assert built(f"--dependency={text}", "true").system["dependencies"] == [dependency]


def test_dependencies_add_to_those_of_a_jobspec(tmp_path):
    (tmp_path / "job").write_bytes(built("--dependency=afterok:1", "true").encode())
    jobspec = built("--jobspec=job", "--dependency=afterany:2", "--begin-time=2030-01-01T00:00:00Z")
    assert [each["value"] for each in jobspec.system["dependencies"]] == ["1", "2", "1893456000.0"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--dependency=:x", "has no scheme"),
        ("--dependency=string:a?out", "must be KEY=VALUE"),
        ("--dependency=string:a?value=b", "cannot have the option value"),
        ("--begin-time=whenever", "invalid time"),
        ("--retry=-1", "0 or more"),
        ("--max-running=0", "1 or more"),
    ],
)
def test_mistakes_in_workflow_options(option, message):
    with pytest.raises(FormatError, match=f"{option.partition('=')[0]}: .*{message}"):
        built(option, "true")


def test_workflow_options_keep_a_sweep_in_one_template():
    argv = ["--max-running=2", "--retry=1", "--begin-time=+1h", "--dependency=string:a?type=out"]
    (batch,) = planned([*argv, "echo", "{}"], "abc")
    assert batch.rows == [("a",), ("b",), ("c",)]


def test_templates_of_one_command_share_their_cap_and_begin_time():
    argv = ["--max-running=2", "--begin-time=+1h", "--dependency=string:{}?type=out", "true"]
    first, second = (batch.template.jobspec.system for batch in planned(argv, "ab"))
    assert first["max-running"] == second["max-running"]
    assert first["dependencies"][1] == second["dependencies"][1]
    assert (first["dependencies"][0]["value"], second["dependencies"][0]["value"]) == ("a", "b")
