"""The key-value store: one tree, with the job records mounted in it, kept in the journal.

An active job's guest namespace, job-<ID>, is another name for its directory's `guest`.
"""

import errno
import re
from collections.abc import Callable
from typing import Final

import msgspec

from pureflux.protocol.kvs import (
    APPEND,
    PRIMARY_NAMESPACE,
    READDIR,
    READLINK,
    TREEOBJ,
    Dir,
    DirRef,
    Operation,
    Symlink,
    TreeObject,
    Val,
    ValRef,
)
from pureflux.store.mount import JOB_DEPTH, MAX_VALUE_BYTES, JobMount, job_directory, job_of
from pureflux.store.records import JobRecords
from pureflux.store.tree import Directory, Link, Node, Path, Transaction, Value, blobref, key_error, split_key

MAX_LINKS_FOLLOWED: Final = 40

_GUEST_NAMESPACE = re.compile(r"job-([0-9]{1,19})")
_decode_stored = msgspec.msgpack.Decoder(Val | Dir | Symlink).decode


class KeyValueStore:
    def __init__(self, records: JobRecords) -> None:
        self.journal = records.journal
        self.sequence: int = self.journal.setting("kvs.sequence") or 0
        self._records = records
        self._mount = JobMount(records)
        loading = Transaction(Directory())
        for key, stored in self.journal.query("SELECT key, object FROM kvs ORDER BY key"):
            _store(loading, tuple(key.split(".")), _decode_stored(stored))
        self._root = loading.root

    def rootref(self, namespace: str) -> str:
        root = self._root.find(self._namespace_root(namespace))
        return (root if isinstance(root, Directory) else Directory()).reference.data[0]

    def lookup(self, namespace: str, key: str, flags: int) -> TreeObject:
        path = (*self._namespace_root(namespace), *split_key(key))
        path = self._resolve(self._root, path, follow_last=not flags & (READLINK | TREEOBJ))
        node = self._find(path)
        if node is None:
            raise key_error(errno.ENOENT)
        if flags & TREEOBJ:
            return node.reference
        if flags & READLINK and not isinstance(node, Link):
            raise key_error(errno.EINVAL)
        if bool(flags & READDIR) != isinstance(node, Directory):
            raise key_error(errno.ENOTDIR if flags & READDIR else errno.EISDIR)
        if isinstance(node, Directory):
            return Dir(node.listing().data | self._mounted_entries(path))
        return Val(node.data) if isinstance(node, Value) else node.reference

    def job_value(self, jobid: int, key: str) -> bytes | None:
        node = self._find(
            self._resolve(self._root, (*job_directory(jobid), *split_key(key)), follow_last=True)
        )
        if isinstance(node, Directory):
            raise OSError(errno.EISDIR, f"{key} is a directory")
        return node.data if isinstance(node, Value) else None

    def commit(self, namespace: str, operations: list[Operation]) -> None:
        """Carry out all of the operations, or raise and change nothing."""
        self.journal.check()
        base = self._namespace_root(namespace)
        transaction = Transaction(self._root)
        record_writes: list[Callable[[], None]] = []
        for operation in operations:
            if not (relative := split_key(operation.key)):
                raise OSError(errno.EINVAL, "the root directory cannot be replaced")
            path = self._resolve(transaction.root, (*base, *relative), follow_last=False)
            new, append = operation.dirent, bool(operation.flags & APPEND)
            data = new.data if isinstance(new, Val) else None
            if write := self._mount.writer(path, data, append=append):
                record_writes.append(write)
            elif new is None:
                transaction.remove(path)
            elif not append:
                _store(transaction, path, new)
            elif data is None:
                raise OSError(errno.EINVAL, "only a value can be appended")
            else:
                transaction.append(path, data)
        if any(
            isinstance(new, Value) and len(new.data) > MAX_VALUE_BYTES for _, _, new in transaction.changes
        ):
            raise OSError(errno.EFBIG, f"a value may have at most {MAX_VALUE_BYTES >> 20} MiB")
        for write in record_writes:
            write()
        self._install(transaction)

    def forget_jobs(self, jobids: list[int]) -> None:
        """Remove what the tree holds in the directories of purged jobs."""
        transaction = Transaction(self._root)
        for jobid in jobids:
            path = job_directory(jobid)
            while len(path) > 1 and (node := transaction.root.find(path)):
                if len(path) < JOB_DEPTH and (not isinstance(node, Directory) or node.entries):
                    break
                transaction.remove(path)
                path = path[:-1]
        if transaction.changes:
            self._install(transaction)

    def _install(self, transaction: Transaction) -> None:
        self._root = transaction.root
        self.sequence += 1
        self.journal.save_setting("kvs.sequence", self.sequence)
        rows: list[tuple[str, bytes]] = []
        for path, old, new in transaction.changes:
            key = ".".join(path)
            if new is None or isinstance(old, Directory):
                self.journal.insert("kvs", rows)
                rows.clear()
                # "/" is the character after ".", so the range is the directory's contents.
                sql = "DELETE FROM kvs WHERE key = ? OR (key >= ? AND key < ?)"
                self.journal.execute(sql, key, key + ".", key + "/")
            if new is not None:
                rows.append((key, msgspec.msgpack.encode(_shallow(new))))
                self.journal.note_change(len(rows[-1][1]))
            if (jobid := job_of(path)) is not None:
                self._records.wake(jobid)
        self.journal.insert("kvs", rows)

    def _namespace_root(self, namespace: str) -> Path:
        if namespace == PRIMARY_NAMESPACE:
            return ()
        match = _GUEST_NAMESPACE.fullmatch(namespace)
        record = self._records.find(int(match[1])) if match else None
        if not record or not record.active:
            raise OSError(errno.ENOTSUP, f"there is no namespace {namespace}")
        return (*job_directory(record.id), "guest")

    def _resolve(self, root: Directory, path: Path, *, follow_last: bool) -> Path:
        """The same place, named with no link on the way."""
        for _ in range(MAX_LINKS_FOLLOWED):
            node: Node | None = root
            for depth, name in enumerate(path if follow_last else path[:-1], 1):
                node = node.entries.get(name) if isinstance(node, Directory) else None
                if isinstance(node, Link):
                    path = (*self._target(path[:depth], node), *path[depth:])
                    break
            else:
                return path
        raise key_error(errno.ELOOP)

    def _target(self, path: Path, link: Link) -> Path:
        target = link.reference.data
        if target.namespace is not None:
            base = self._namespace_root(target.namespace)
        else:
            in_guest = job_of(path) is not None and path[JOB_DEPTH] == "guest"
            base = path[: JOB_DEPTH + 1] if in_guest else ()
        return (*base, *split_key(target.target))

    def _find(self, path: Path) -> Node | None:
        if (data := self._mount.value(path)) is not None:
            return Value(data)
        return self._root.find(path) or (Directory() if self._mount.names(path) else None)

    def _mounted_entries(self, path: Path) -> dict[str, TreeObject]:
        # Hashing these would read every record below, so their references are made from their names.
        return {
            name: (DirRef if is_directory else ValRef)([blobref(".".join((*path, name)).encode())])
            for name, is_directory in self._mount.names(path).items()
        }


def _store(transaction: Transaction, path: Path, new: TreeObject) -> None:
    if isinstance(new, Val):
        transaction.set(path, Value(new.data))
    elif isinstance(new, Symlink):
        transaction.set(path, Link(new))
    elif isinstance(new, Dir):
        transaction.set(path, Directory())
        for name, entry in new.data.items():
            if split_key(name) != (name,):
                raise OSError(errno.EINVAL, f"{name!r} cannot name an entry of a directory")
            _store(transaction, (*path, name), entry)
    else:
        raise OSError(errno.ENOTSUP, "references into the content store are not supported")


def _shallow(node: Node) -> TreeObject:
    if isinstance(node, Value):
        return Val(node.data)
    return node.reference if isinstance(node, Link) else Dir({})
