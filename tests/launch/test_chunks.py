from hypothesis import given
from hypothesis import strategies as st

from pureflux.launch.chunks import LONGEST_LINE_BYTES, Chunker, Labeller


def cut(data, sizes):
    pieces, start = [], 0
    for size in sizes:
        pieces.append(data[start : start + size])
        start += size
    return [piece for piece in (*pieces, data[start:]) if piece]


SIZES = st.lists(st.integers(1, 7))


@given(st.binary(), SIZES, st.booleans())
def test_no_byte_is_lost(data, sizes, by_line):
    chunker = Chunker(by_line=by_line)
    assert b"".join(map(chunker.feed, cut(data, sizes))) + chunker.rest() == data


@given(st.text("ab\n"), SIZES)
def test_lines_stay_whole(text, sizes):
    chunker = Chunker(by_line=True)
    assert all(chunk.endswith(b"\n") for chunk in map(chunker.feed, cut(text.encode(), sizes)) if chunk)
    assert b"\n" not in chunker.rest()


@given(st.text("aé€😀"), SIZES)
def test_unbuffered_text_is_cut_only_between_characters(text, sizes):
    chunker = Chunker(by_line=False)
    assert "".join(chunker.feed(piece).decode() for piece in cut(text.encode(), sizes)) == text


def test_an_endless_line_is_passed_on_in_pieces():
    chunker = Chunker(by_line=True)
    line = b"a" * (LONGEST_LINE_BYTES - 1)
    assert chunker.feed(line) == b""
    assert chunker.feed("€".encode()[:2]) == line
    assert chunker.feed("€\n".encode()[2:]) == "€\n".encode()


@given(st.text("ab\n"), SIZES)
def test_each_line_gets_one_label(text, sizes):
    labeller = Labeller(7)
    labelled = b"".join(map(labeller.label, cut(text.encode(), sizes))).decode()
    assert labelled == "".join(f"7: {line}" for line in text.splitlines(keepends=True))
