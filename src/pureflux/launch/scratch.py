"""A job's temporary directory, and the files that its jobspec carries."""

import contextlib
import os
import shutil
import stat
from typing import Any

from pureflux.formats import archive


def unpack(files: dict[str, Any], folder: str) -> None:
    """Write an RFC 37 archive into an empty folder."""
    entries = archive.entries(files)
    for entry in entries:
        path = os.path.join(folder, entry.path)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        if entry.target is not None:
            os.symlink(entry.target, path)
        elif entry.data is None:
            os.makedirs(path, 0o700, exist_ok=True)
        else:
            with open(path, "xb") as file:
                file.write(entry.data)
    # The deepest first, since a folder may be closed to its own owner.
    for entry in sorted(entries, key=lambda entry: -len(entry.path)):
        path = os.path.join(folder, entry.path)
        if entry.mtime is not None:
            os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)
        if entry.target is None:
            os.chmod(path, stat.S_IMODE(entry.mode))


def remove(folder: str) -> None:
    """Remove a folder, even if a job has closed parts of it."""
    with contextlib.suppress(OSError, RecursionError):
        if os.path.islink(folder):
            return
        os.chmod(folder, 0o700)
        for parent, names, _ in os.walk(folder):
            for name in names:
                if not os.path.islink(path := os.path.join(parent, name)):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
