"""The jobspecs of flux batch and flux alloc."""

import json

import pytest

SCRIPT = '''\
#!/bin/sh
# flux: -N2 -n4 --job-name=inner --env=A=1
# flux: --conf="""
# flux: [exec]
# flux: kill-timeout = "1s"
# flux: """
echo hello
'''


def dry_run(flux, command, *arguments, **options):
    return json.loads(flux(command, "--dry-run", *arguments, **options))


def test_the_command_line_overrides_directives_and_adds_to_their_lists(flux):
    (flux.folder / "job.sh").write_bytes(b"\xef\xbb\xbf" + SCRIPT.replace("\n", "\r\n").encode())
    (flux.folder / "flux/config").mkdir(parents=True)
    (flux.folder / "flux/config/flat.toml").write_text('tbon.topo = "kary:0"')
    options = "-n2", "--env=B=2", "--conf=flat", "--broker-opts=-Sa=1,-Sb=2"
    jobspec = dry_run(flux, "batch", *options, "job.sh", "-x", env={"XDG_CONFIG_HOME": str(flux.folder)})
    (node,), (task,), system = jobspec["resources"], jobspec["tasks"], jobspec["attributes"]["system"]
    assert (node["count"], node["with"][0]["count"], system["job"]["name"]) == (2, 1, "inner")
    assert (system["environment"]["A"], system["environment"]["B"]) == ("1", "2")
    assert " ".join(task["command"]) == "flux broker -Sa=1 -Sb=2 -c{{tmpdir}}/conf.json {{tmpdir}}/script -x"
    assert system["files"]["script"]["data"] == SCRIPT
    configuration = json.loads(system["files"]["conf.json"]["data"])
    assert configuration == {"exec": {"kill-timeout": "1s"}, "tbon": {"topo": "kary:0"}}
    assert system["shell"]["options"]["output"]["stdout"]["path"] == "flux-{{id}}.out"


def test_wrap_takes_words_or_standard_input(flux):
    def script(*arguments, **options):
        system = dry_run(flux, "batch", "--wrap", *arguments, **options)["attributes"]["system"]
        return system["job"]["name"], system["files"]["script"]["data"]

    assert script("-n1", "echo", "$HOME; date") == ("echo", "#!/bin/sh\necho $HOME; date\n")
    assert script(input="#flux: -n1\ndate\n") == ("batch", "#!/bin/sh\n#flux: -n1\ndate\n")


@pytest.mark.parametrize(
    ("arguments", "script", "message"),
    [
        ((), "#!/bin/sh\n", "give --nslots or --nodes"),
        (("-n0",), "#!/bin/sh\n", "--nslots must be 1 or more"),
        (("-n1",), "date\n", "does not appear to start with '#!'"),
        (("-n1", "nowhere.sh"), "", "nowhere.sh: No such file"),
        (("--wrap",), "\n# flux: --nodse=2\n", "standard input, line 2: unrecognized arguments: --nodse=2"),
        ((), "#!/bin/sh\n# flux: --job-name=a b\n", "line 2: 'b' is not an option"),
        (("-n1", "--conf=exec.kill=1"), "#!/bin/sh\n", "kill"),
        (("-n1", "--conf=nameless"), "#!/bin/sh\n", "named config 'nameless' not found"),
    ],
)
def test_mistakes_are_refused_before_submission(flux, arguments, script, message):
    assert message in flux.refused("batch", *arguments, input=script)
