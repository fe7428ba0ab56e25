import json
import subprocess
import sys

import pytest

from pureflux.formats import document
from pureflux.formats.errors import FormatError

DATA = {"name": "café", "sizes": [1, 2.5], "more": {"on": True, "off": None}}
YAML = "# a comment\nname: café  # another\nsizes:\n  - 1\n  - 2.5\nmore: {on: true, off: }\n"


def load(text):
    return document.load(text.encode())


@pytest.mark.parametrize("text", [YAML, f"---\n{YAML}...\n", f"{YAML}---\n", json.dumps(DATA, indent="\t")])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_files_as_people_save_them(text, newline, mark, encoding):
    assert document.load((mark + text.replace("\n", newline)).encode(encoding)) == DATA


def test_json_is_read_without_importing_yaml():
    program = (
        "import sys; from pureflux.formats.document import load; print(load(b'[1]'), 'yaml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1] False\n"


def test_anchors_and_merge_keys():
    loaded = load("a: &a {x: 1, y: [1]}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\nd: *a\n")
    assert loaded["c"] == {"x": 1, "y": 3, "z": 2}
    loaded["d"]["y"].append(2)
    assert loaded["a"] == {"x": 1, "y": [1]}


@pytest.mark.parametrize(
    "text", ["no", "on", "y", "2024-01-02", "1:30", "010", "09.5", "1_000", "=", "1.2.3", "nan"]
)
def test_what_yaml_1_1_would_convert_stays_text(text):
    assert load(f"- {text}") == [text]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e3", 1000.0),
        ("3600.", 3600.0),
        ("-7", -7),
        ("0o644", 420),
        ("0x1f", 31),
        ("True", True),
        ("~", None),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("!!float 1", 1.0),
        ("!!int '1'", 1),
    ],
)
def test_values(text, value):
    (loaded,) = load(f"- {text}")
    assert (loaded, type(loaded)) == (value, type(value))


def test_keys_are_text():
    assert load("1: a\n1.10: b\ntrue: c\nnull: d") == {"1": "a", "1.10": "b", "true": "c", "null": "d"}


def test_variables_keep_their_spelling():
    text = "e: &e {V: 1.10, N: 1e3, B: True, GONE: null}\nsystem: {environment: {<<: *e, C: 4}}"
    assert load(text)["system"]["environment"] == {
        "V": "1.10",
        "N": "1e3",
        "B": "True",
        "GONE": None,
        "C": "4",
    }


def test_exclusive_takes_yes_and_no():
    assert load("[{exclusive: yes}, {exclusive: Off}]") == [{"exclusive": True}, {"exclusive": False}]


def aliases(first, levels, width):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSALS = {
    "empty": ("# nothing\n", "the file is empty"),
    "repeated key": ("a: 1\nb: 2\n'a': 3", "line 3: the key 'a' is given twice"),
    "repeated JSON key": ('{"a": {"b": "}"},\n"b": 2,\n"\\u0061": 3}', "line 3: the key 'a' is given twice"),
    "two documents": ("a: 1\n---\na: 2", "line 2: a second document"),
    "syntax": ("a: 1\nb: c: d", "line 2, column 5: not valid YAML or JSON"),
    "open bracket": ("a: [1,\n  2\nb: 3", "from line 1"),
    "tab": ("a:\n\tb: 1", "line 2.*indent with spaces"),
    "non-breaking space": ("a:\xa01\nb: 2", "non-breaking space"),
    "fence": ("```yaml\na: 1\n```", "line 1.*remove the ``` lines"),
    "C comment": ('{\n\t// why\n\t"a": 1\n}', "begin a comment with '#'"),
    "control character": ("a: é\nb: \x01", "line 2: remove the control character"),
    "template": ("path: {{id}}", "line 1: a key must be text.*quotes"),
    "tag": ("a: !!python/name:os.getcwd", "line 1: the tag .* is not supported"),
    "wrong tag": ("a: !!int x", "not of the type !!int"),
    "merge": ("<<: 1", "merges a mapping"),
    "infinity": ("a: [.inf]", r"a\[0\]: must be a finite number"),
    "JSON NaN": ('{"a": NaN}', "a: must be a finite number"),
    "huge number": ("9" * 100_000, "thousands of digits"),
    "unknown alias": ("a: *b", "line 1: the alias 'b'"),
    "recursive alias": ("a: &a [*a]", "line 1: the alias 'a'"),
    "many aliases": (aliases("x", 12, 10), "limit of 250000 values"),
    "large aliases": (aliases("x" * 100_000, 5, 10), "limit of 64 MiB"),
    "deep aliases": (aliases("x", 200, 1), "limit of 100 levels"),
    "deep JSON": ("[" * 101 + "]" * 101, "limit of 100 levels"),
    "very deep JSON": ("[" * 500_000, "limit of 100 levels"),
    "deep YAML": ("a: " + "[" * 500_000, "limit of 100 levels"),
    "deep YAML blocks": ("- " * 500_000, "limit of 100 levels"),
}


@pytest.mark.parametrize(("text", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(text, message):
    with pytest.raises(FormatError, match=message):
        load(text)


def test_other_encodings_are_refused_with_the_line():
    with pytest.raises(FormatError, match=r"line 2: .*save the file as UTF-8"):
        document.load(YAML.encode("latin-1"))


def test_size_is_limited():
    with pytest.raises(FormatError, match="limit of 64 MiB"):
        document.load(bytes((64 << 20) + 1))
