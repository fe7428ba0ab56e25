"""The SQLite file: its schema, its format version, and how connections to it are made."""

import errno
import sqlite3
from pathlib import Path
from typing import Final

FORMAT_VERSION: Final = 1
_APPLICATION_ID: Final = int.from_bytes(b"pflx")

# docs/architecture.md describes the columns.
_SCHEMA: Final = f"""
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE kvs (key TEXT PRIMARY KEY, object BLOB NOT NULL);
CREATE TABLE templates (
    id INTEGER PRIMARY KEY, header TEXT NOT NULL, signature TEXT NOT NULL, paths BLOB NOT NULL,
    jobspec BLOB NOT NULL
);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, userid INTEGER NOT NULL, template INTEGER NOT NULL, t_inactive REAL,
    result INTEGER, queue TEXT, summary BLOB, contents BLOB NOT NULL
);
CREATE INDEX jobs_by_end ON jobs (t_inactive, result, queue);
CREATE TABLE chunks (
    job INTEGER NOT NULL, key TEXT NOT NULL, position INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (job, key, position)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=256)


def prepare(path: Path, *, durable: bool) -> sqlite3.Connection:
    """Open the file for writing, and make it if it is new. A file that we cannot read is left as it is."""
    path.touch(0o600)  # it holds users' environments
    database = connect(path)
    try:
        (application,), (version,), (tables,) = (
            database.execute(query).fetchone()
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if tables and application != _APPLICATION_ID:
            raise OSError(errno.EINVAL, f"{path} was not written by pureflux")
        if version > FORMAT_VERSION:
            text = f"{path} is in state format {version}, and this pureflux reads up to {FORMAT_VERSION}"
            raise OSError(errno.EINVAL, f"{text}; upgrade pureflux")
        database.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
        database.execute("PRAGMA journal_mode = WAL")
        if not tables:
            database.executescript(_SCHEMA)
    except BaseException as error:
        database.close()
        if isinstance(error, sqlite3.Error):
            raise as_os_error(error, f"cannot open {path}") from None
        raise
    return database


def as_os_error(error: Exception, doing: str) -> OSError:
    full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    return OSError(errno.ENOSPC if full else errno.EIO, f"{doing}: {error}")
