"""File archives (RFC 37): the files, directories and links that a jobspec carries."""

import stat
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from pureflux.formats import values
from pureflux.formats.errors import shown, suggestion
from pureflux.formats.limits import (
    MAX_ARCHIVE_ENTRIES,
    MAX_COUNT,
    MAX_JOBSPEC_BYTES,
    MAX_NESTING,
    MAX_PATH_LENGTH,
)
from pureflux.formats.values import Path

_ENCODINGS = ("utf-8", "base64", "blobvec")


class Entry(msgspec.Struct, frozen=True):
    """A file (it has `data`), a symbolic link (it has a `target`) or a directory. `mode` is an st_mode."""

    path: str
    mode: int
    data: bytes | None = None
    target: str | None = None
    mtime: int | None = None


def file_entry(data: bytes, mode: int) -> dict[str, Any]:
    """The object for a regular file with the permissions of `mode`, for an archive keyed by path."""
    entry: dict[str, Any] = {"mode": stat.S_IFREG | stat.S_IMODE(mode), "size": len(data)}
    if not data:
        return entry
    text = values.as_text(data)
    if text is None:
        return entry | {"encoding": "base64", "data": b2a_base64(data, newline=False).decode()}
    return entry | {"encoding": "utf-8", "data": text}


def entries(
    archive: object, path: Path = ("files",), *, load_blob: Callable[[str], bytes] | None = None
) -> list[Entry]:
    """Check an archive and decode its entries, which can then be written out without leaving their folder.

    `path` is the archive's place, for errors. Files kept by reference need `load_blob`, which
    returns the content of a blobref.
    """
    found: dict[str, tuple[Entry, Path]] = {}
    room = MAX_JOBSPEC_BYTES
    for name, fields, where in _objects(archive, path):
        if name in found:
            values.refuse(where, f"the path {shown(name)} appears twice")
        entry = _entry(name, fields, where, load_blob)
        room -= len(entry.data or b"")
        if room < 0:
            values.refuse(where, _too_large())
        found[name] = entry, where
    for name, (_, where) in found.items():
        parent = name
        while parent := parent.rpartition("/")[0]:
            if parent in found and not stat.S_ISDIR(found[parent][0].mode):
                values.refuse(where, f"{shown(name)} lies under {shown(parent)}, which is not a directory")
    return [entry for entry, _ in found.values()]


def _objects(archive: object, path: Path) -> Iterator[tuple[str, dict[str, Any], Path]]:
    items = archive if isinstance(archive, list) else values.mapping(archive, path)
    if len(items) > MAX_ARCHIVE_ENTRIES:
        values.refuse(path, f"an archive holds at most {MAX_ARCHIVE_ENTRIES} entries")
    for key, item in enumerate(items) if isinstance(items, list) else items.items():
        where = (*path, key)
        fields = values.mapping(item, where)
        values.require_keys(fields, where, ("mode", "path") if isinstance(items, list) else ("mode",))
        name = values.text(fields["path"] if isinstance(items, list) else key, where)
        if len(name) > MAX_PATH_LENGTH or name.count("/") >= MAX_NESTING:
            values.refuse(where, f"a path has at most {MAX_PATH_LENGTH} characters and {MAX_NESTING} parts")
        if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
            values.refuse(
                where, f"{shown(name)} must be a relative path with no '.' or '..', such as in/a.txt"
            )
        yield name, fields, where


def _entry(name: str, fields: dict[str, Any], where: Path, load_blob: Callable[[str], bytes] | None) -> Entry:
    mode = values.whole(fields["mode"], (*where, "mode"), 0, 0o177777)
    mtime = values.whole(fields["mtime"], (*where, "mtime"), 0, MAX_COUNT) if "mtime" in fields else None
    if stat.S_ISDIR(mode):
        if "data" in fields:
            values.refuse(where, "a directory has no 'data'; give each of its files an entry")
        return Entry(name, mode, mtime=mtime)
    if stat.S_ISLNK(mode):
        target = values.text(fields.get("data"), (*where, "data"))
        if not target or "\0" in target:
            values.refuse((*where, "data"), f"must be the path that the link points to, not {shown(target)}")
        return Entry(name, mode, target=target, mtime=mtime)
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
        values.refuse((*where, "mode"), "must be that of a regular file, a directory or a symbolic link")
    return Entry(name, mode | stat.S_IFREG, _content(fields, where, load_blob), mtime=mtime)


def _content(fields: dict[str, Any], where: Path, load_blob: Callable[[str], bytes] | None) -> bytes:
    size = values.whole(fields.get("size", 0), (*where, "size"), 0, MAX_COUNT)
    if size > MAX_JOBSPEC_BYTES:
        values.refuse(where, _too_large())
    if "data" not in fields:
        return bytes(size)
    data, path = fields["data"], (*where, "data")
    if "encoding" not in fields:
        values.check_json(data, path)
        values.check_utf8(data, path)
        return msgspec.json.encode(data)
    encoding = values.text(fields["encoding"], (*where, "encoding"))
    if encoding.lower() == "utf-8":
        values.check_utf8(values.text(data, path), path)
        return str(data).encode()
    if encoding == "base64":
        digits = "".join(values.text(data, path).split())
        try:
            return a2b_base64(digits, strict_mode=True)
        except ValueError:
            values.refuse(path, "is not valid base64; for plain text, set encoding to utf-8")
    if encoding != "blobvec":
        values.refuse(where, f"unknown encoding {shown(encoding)}; {suggestion(encoding, _ENCODINGS)}")
    if load_blob is None:
        values.refuse(where, "content kept by reference (blobvec) cannot be used here; embed it as base64")
    return _from_blobs(data, size, path, load_blob)


def _from_blobs(regions: object, size: int, path: Path, load_blob: Callable[[str], bytes]) -> bytes:
    content = bytearray(size)
    for index, region in enumerate(values.sequence(regions, path)):
        where = (*path, index)
        if len(values.sequence(region, where)) != 3:
            values.refuse(where, "a region is [offset, size, blobref]")
        offset = values.whole(region[0], (*where, 0), 0, size)
        length = values.whole(region[1], (*where, 1), 0, size - offset)
        blob = load_blob(values.text(region[2], (*where, 2)))
        if len(blob) != length:
            values.refuse(where, f"the region has {length} bytes, but its blob has {len(blob)}")
        content[offset : offset + length] = blob
    return bytes(content)


def _too_large() -> str:
    return (
        f"the files exceed the limit of {MAX_JOBSPEC_BYTES >> 20} MiB; put large ones on a shared file system"
    )
