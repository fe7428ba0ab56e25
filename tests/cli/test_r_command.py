"""flux R"""

import io
import json

import pytest

from pureflux.cli import R
from pureflux.cli.parsing import CommandError
from pureflux.formats.errors import FormatError


@pytest.fixture
def r(monkeypatch, capsys):
    def run(command, *sets):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(sets).encode())))
        assert R.main(command.split()) == 0
        return capsys.readouterr().out.strip()

    return run


def test_encode_and_decode(r):
    made = r("encode -H a[0-3] -c 0-3 -g 0 -p all -p ssd:1-2")
    assert json.loads(made)["execution"]["properties"] == {"all": "0-3", "ssd": "1-2"}
    assert r("decode -snr -c core", made).split() == ["rank[0-3]/core[0-3],gpu0", "a[0-3]", "0-3", "16"]
    assert r("decode -r -p all,^ssd", made) == "0,3"
    assert r("decode -n -i 1-9 -x 2", made) == "a[1,3]"
    assert r("decode -r -p new", r("set-property new:0,2", made)) == "0,2"
    assert r("decode -s", r("encode")) == "rank0/core0"


def test_set_operations(r):
    two, one = r("encode -H a,b -c 0-3"), r("encode -r 1 -H b -c 2-5")
    assert r("decode -s", two, one) == "rank0/core[0-3] rank1/core[0-5]"
    assert r("decode -s", r("diff", two, one)) == "rank0/core[0-3] rank1/core[0-1]"
    assert r("decode -s", r("intersect", two, one)) == "rank1/core[2-3]"
    assert r("decode -n", r("append", two, r("encode -r 7 -H c"))) == "a,b,c"
    with pytest.raises(CommandError, match=r"overlap in rank1/core\[2-3\]"):
        r("append", two, one)
    with pytest.raises(CommandError, match="at least 2"):
        r("diff", two)
    with pytest.raises(CommandError, match="R object 2"):
        r("decode", two, "{")


def test_renumbering(r):
    sparse = r("encode -r 3,7 -H a,b -c 4-5 -g 2 -p x:7")
    assert r("decode -sn -p x", r("remap", sparse)).split() == ["rank1/core[0-1],gpu2", "b"]
    assert r("decode -sn -p x", r("rerank b,a", sparse)).split() == ["rank0/core[4-5],gpu2", "b"]
    with pytest.raises(FormatError, match="no host c"):
        r("rerank b,c", sparse)


def test_verify(r):
    expected = r("encode -H a,b -c 0-3 -g 0")
    r("verify", expected, r("encode -r 1 -H b -c 0-7 -g 0"))
    with pytest.raises(CommandError, match=r"rank 1 \(b\) missing resources: core\[2-3\],gpu0"):
        r("verify", expected, r("encode -r 1 -H b -c 0-1"))
    with pytest.raises(CommandError, match="hostname"):
        r("verify", expected, r("encode -r 1 -H c -c 0-3 -g 0"))


def test_parse_config(r, tmp_path):
    (tmp_path / "site.toml").write_text('[[resource.config]]\nhosts = "b,a"\nshape = "socket=2/core=2"')
    assert r("decode -sn", r(f"parse-config {tmp_path}")).split() == ["rank[0-1]/core[0-3]", "b,a"]
