import pytest

from pureflux.formats import certificate
from pureflux.formats.certificate import Certificate
from pureflux.formats.errors import FormatError

# The test keys of zmq_curve(7).
PUBLIC, SECRET = "Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID", "D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs"
PAIR = Certificate(PUBLIC, SECRET, {"name": "the lab's # 2", "empty": ""})
TEXT = certificate.encode(PAIR)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"),
        TEXT.replace(b'"\n', b'"  # a "comment"\n\n'),
        TEXT.replace(f'"{PUBLIC}"'.encode(), f"'{PUBLIC}'".encode()).replace(b"    ", b"\t"),
        TEXT.replace(f'"{SECRET}"\n'.encode(), SECRET.encode()),
    ],
)
def test_a_certificate_reads_the_same_however_it_was_saved(saved):
    assert certificate.decode(saved) == PAIR


@pytest.mark.parametrize(
    ("damaged", "problem"),
    [
        (b"", "it has no public-key"),
        (TEXT[: TEXT.index(b"    secret")], "it has no secret-key"),
        (TEXT[:-5], "its secret-key is not 40 characters"),
        (TEXT.replace(b"Yne", b"Y~e"), "its public-key is not 40 characters"),
        (TEXT.replace(b"secret-key =", b"\0"), "line 9 is neither"),
        (TEXT + b"#" * certificate.MAX_BYTES, "larger than 64 KiB"),
    ],
    ids=range(6),
)
def test_damage_is_named_without_showing_the_secret(damaged, problem):
    with pytest.raises(FormatError, match=problem) as refusal:
        certificate.decode(damaged)
    assert SECRET[:8] not in str(refusal.value)


@pytest.mark.parametrize("metadata", [{"a b": ""}, {"": "x"}, {"name": '"'}, {"name": "x\ncurve"}])
def test_metadata_cannot_change_the_file_s_structure(metadata):
    with pytest.raises(FormatError, match="metadata"):
        certificate.encode(Certificate(PUBLIC, SECRET, metadata))
