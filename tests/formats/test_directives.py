"""RFC 36, with its examples."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import directives
from pureflux.formats.errors import FormatError

DOCSTRING = '''\
#!/usr/bin/env python3
def main():
    """
    flux: -N4
    flux: --queue=batch
    flux: --job-name="my python job"

    # Set some arbitrary user data:
    flux: --setattr=user.data=\'''
    flux: x, y, z
    flux: a, b, c
    flux: \'''
    """
    run()
'''


def words(script):
    return [word for directive in directives.parse(script) for word in directive.words]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("#!/bin/sh\n#FLUX: -N4   # nodes\n#FLUX: --queue=batch\nflux run app\n", ["-N4", "--queue=batch"]),
        (
            DOCSTRING,
            ["-N4", "--queue=batch", "--job-name=my python job", "--setattr=user.data=x, y, z\na, b, c\n"],
        ),
        (
            "#!/usr/bin/lua\n--\n-- flux: -N1 --exclusive\n--\n-- flux: -l\napp.run()",
            ["-N1", "--exclusive", "-l"],
        ),
        ("#!/bin/sh\n# Set\n#FLUX: -N1\n# Name:\n\n#FLUX: --job-name=test\ndate", ["-N1", "--job-name=test"]),
        (
            '"""\nflux: --nodes=4\n\nSet a value:\nflux: -Sa="hello, earth"\n"""',
            ["--nodes=4", "-Sa=hello, earth"],
        ),
        ("# flux: -N4 # -c2 : comment out for now\n# flux: # -N8\n# flux:", ["-N4"]),
        ("""# flux: -Sa='{"option": "arg"}'""", ['-Sa={"option": "arg"}']),
        ('# flux: -Sa="""{"key": 42}""" -l', ['-Sa={"key": 42}', "-l"]),
        ("""# flux: --job-name='''It's a "job"'''""", ['--job-name=It\'s a "job"']),
        (
            '# flux: -Sa="""\n# flux: [config]\n# flux:   item = "#"\n# flux: """',
            ['-Sa=[config]\n  item = "#"\n'],
        ),
        (r"""# flux: -a\ b\# "\"\n\\" '' '\'""", ["-a b#", '"\\n\\', "", "\\"]),
        ("# flux: -N1\r\n\r\n# flux: -n2\r\n", ["-N1", "-n2"]),
        ("echo flux: -N1\n# Flux: -N2", []),
    ],
)
def test_words(script, expected):
    assert words(script) == expected


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#!/bin/sh\n#FLUX: -N1\nhostname; date\n#FLUX: -l\n", "line 4: orphan '#FLUX:'.*above line 3"),
        ("# flux: -N1\n## flux: -n2", "line 2: sentinel changed"),
        ("# flux: -N1\n# FLUX: -n2", "line 2: sentinel changed"),
        ("\n# flux: nodes=2", "line 2: unknown directive 'nodes=2'"),
        ("# flux: --job-name='a", "line 1: .*open"),
        ('# flux: -Sa="""b', "line 1: unclosed triple quote"),
        ('# flux: -Sa="""\n# flux: b', "line 1: unterminated"),
        ('# flux: -Sa="""\n# b\n# flux: """', "line 1: unterminated.*line 2"),
        ('# flux: -Sa="""\n# flux: """ -l', "line 2: .*must end its line"),
    ],
)
def test_errors_name_their_line(script, message):
    with pytest.raises(FormatError, match=message):
        directives.parse(script)


@given(st.lists(st.text(st.sampled_from("ab #'\"\\$é\t"))))
def test_what_is_quoted_for_a_shell_is_read_back(values):
    line = shlex.join(f"-{value}" for value in values)
    if "'''" not in line and '"""' not in line:
        assert words(f"# flux: {line}") == [f"-{value}" for value in values]
