"""A private, versioned SQLite file that several threads and processes share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from .contract.errors import ErrorCode, KiroError, storage_error

BUSY_SECONDS = 5.0
Migrations = Sequence[Sequence[str]]


class Database:
    """The schema's version is the number of migrations applied. A released migration never changes."""

    def __init__(self, path: Path, migrations: Migrations) -> None:
        self._path = path
        self._migrations = migrations
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @staticmethod
    @cached(LRUCache(maxsize=4), key=lambda path, migrations: path, lock=threading.Lock())
    def at(path: Path, migrations: Migrations) -> "Database":
        """The shared instance. Closing the last connection costs a checkpoint, so it stays open."""
        return Database(path, migrations)

    def read(self, query: str, *parameters: object) -> list[Any]:
        """A file that does not exist has no rows, and is not made by looking."""
        if not os.path.lexists(self._path):
            return []
        with self._connected() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which holds the write lock from its start and is durable at its end."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=BUSY_SECONDS):
            raise storage_error(f"use {self._path}", TimeoutError("database is locked"))
        try:
            if self._connection and (not self._path.exists() or self._path.stat().st_ino != self._inode):
                self._disconnect()
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError, OverflowError, UnicodeError) as error:
            self._disconnect()
            raise storage_error(f"use {self._path}", error) from None
        finally:
            self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._inode = self._path.stat().st_ino
        connection = sqlite3.connect(self._path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA cache_size = -256")  # KiB. A resident worker should not grow with the file.
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if _version(connection) == len(self._migrations):
            return
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = _version(connection)
            if version > len(self._migrations):
                raise KiroError(
                    ErrorCode.STORAGE,
                    f"{self._path} has format {version}, from a newer paperclip-kiro",
                    "Upgrade this installation.",
                )
            for migration in self._migrations[version:]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(self._migrations)}")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this one lock by itself, and two first runs can meet here."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
