import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import archive
from pureflux.formats.archive import Entry
from pureflux.formats.errors import FormatError

FILE, DIRECTORY, LINK = 0o100664, 0o40775, 0o120777


def test_every_kind_of_entry():
    objects = [
        {"path": "data", "mode": DIRECTORY, "mtime": 1677604007},
        {"path": "src", "mode": LINK, "data": "/users/fred"},
        {"path": "data/sparse", "mode": FILE, "size": 2},
        {"path": "config.json", "mode": FILE, "data": {"exclude": "node42"}},
        {"path": "data.csv", "mode": FILE, "encoding": "utf-8", "data": "é\n", "size": 3},
        {"path": "vectors.dat", "mode": FILE, "encoding": "base64", "data": "/w\n==\n", "size": 1},
        {"path": "image", "mode": FILE, "encoding": "blobvec", "data": [[1, 2, "sha1-ab"]], "size": 4},
    ]
    assert archive.entries(objects, load_blob={"sha1-ab": b"ab"}.get) == [
        Entry("data", DIRECTORY, mtime=1677604007),
        Entry("src", LINK, target="/users/fred"),
        Entry("data/sparse", FILE, b"\0\0"),
        Entry("config.json", FILE, b'{"exclude":"node42"}'),
        Entry("data.csv", FILE, "é\n".encode()),
        Entry("vectors.dat", FILE, b"\xff"),
        Entry("image", FILE, b"\0ab\0"),
    ]


@given(st.binary() | st.text().map(str.encode))
def test_round_trip(data):
    assert archive.entries({"a/b": archive.file_entry(data, 0o700)}) == [Entry("a/b", 0o100700, data)]


@pytest.mark.parametrize("path", ["", "/etc/x", "../x", "a/../../x", "./a", "a//b", "a/", "a\0"])
def test_no_path_leaves_the_folder(path):
    with pytest.raises(FormatError, match="must be a relative path"):
        archive.entries({path: {"mode": FILE}})


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (
            {"a/b/c": {"mode": FILE}, "a": {"mode": LINK, "data": "/tmp"}},
            "under 'a', which is not a directory",
        ),
        ([{"path": "a", "mode": LINK, "data": "/tmp/a"}, {"path": "a", "mode": FILE}], "appears twice"),
        ({"a": {}}, "files.a: the key 'mode' is missing"),
        ({"a": {"mode": 0o10644}}, "regular file, a directory or a symbolic link"),
        ({"a": {"mode": LINK}}, "files.a.data"),
        ({"a": {"mode": DIRECTORY, "data": "x"}}, "a directory has no 'data'"),
        ({"a": {"mode": FILE, "encoding": "utf8", "data": ""}}, "did you mean 'utf-8'"),
        ({"a": {"mode": FILE, "encoding": "base64", "data": "?"}}, "not valid base64"),
        ({"a": {"mode": FILE, "encoding": "blobvec", "data": []}}, "embed it as base64"),
        ({"a": {"mode": FILE, "size": 10**15}}, "limit of 32 MiB"),
        ({name: {"mode": FILE, "size": 20 << 20} for name in "ab"}, "limit of 32 MiB"),
    ],
)
def test_refusals(objects, message):
    with pytest.raises(FormatError, match=message):
        archive.entries(objects)
