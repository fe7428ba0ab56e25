"""A job's temporary directory, and the files that its jobspec carries."""

import contextlib
import itertools
import os
import shutil
import stat
from collections import deque
from typing import Any, Final

_MOST_SPARES: Final = 64


class Tmpdirs:
    """Makes jobs' folders out of the empty ones of earlier jobs, which saves the disk from being touched."""

    def __init__(self, rundir: str) -> None:
        self._names = (f"{rundir}/spare-{os.getpid()}-{number}" for number in itertools.count())
        self._spares: deque[str] = deque()

    def make(self, folder: str) -> None:
        """Any thread may call this."""
        try:
            os.rename(self._spares.pop(), folder)
        except (IndexError, OSError):
            os.mkdir(folder, 0o700)

    def take_back(self, folder: str) -> bool:
        """Make a folder that `is_as_made` disappear. Return whether it is gone."""
        try:
            if len(self._spares) >= _MOST_SPARES:
                os.rmdir(folder)
            else:
                spare = next(self._names)
                os.rename(folder, spare)
                self._spares.append(spare)
        except OSError:
            return False
        return True


def is_as_made(folder: str) -> bool:
    try:
        return os.lstat(folder).st_mode == stat.S_IFDIR | 0o700 and not os.listdir(folder)
    except OSError:
        return False


def unpack(files: dict[str, Any], folder: str) -> None:
    """Write an RFC 37 archive into an empty folder."""
    from pureflux.formats import archive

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
