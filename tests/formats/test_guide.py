"""The examples of docs/jobspec.md are true."""

import re
from pathlib import Path

import pytest

from pureflux.formats import document, query, shape
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec

GUIDE = (Path(__file__).parents[2] / "docs" / "jobspec.md").read_text(encoding="utf-8")
JOBSPECS = re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)


def rows(heading):
    """The code in each row of the table whose header begins with `heading`."""
    table = GUIDE.partition(f"| {heading} |")[2].partition("\n\n")[0]
    found = [re.findall("`([^`]*)`", row) for row in table.splitlines()[2:]]
    assert found
    return found


def test_the_jobspecs_are_valid():
    assert [Jobspec(document.load(text.encode())).name for text in JOBSPECS] == ["app", "analysis"]


def test_queries_stand_for_their_constraints():
    for text, constraint, *_ in rows("Query"):
        assert query.parse(text) == document.load(constraint.encode())


def test_one_of_the_shapes_is_the_first_jobspec():
    shapes = [shape.parse(text, default_label="task") for text, *_ in rows("Shape")]
    assert document.load(JOBSPECS[0].encode())["resources"] in shapes


def test_errors_are_quoted_exactly():
    with pytest.raises(FormatError) as misspelt:
        Jobspec(document.load(JOBSPECS[0].replace("label", "lable").encode()))
    with pytest.raises(FormatError) as unbracketed:
        shape.parse("slot=2/core;gpu")
    assert re.findall(r"```text\n(.*)\n", GUIDE) == [str(misspelt.value), str(unbracketed.value)]
