"""Turns that are not in the ledger yet: one small file each, a page. Its owner's lock on it is the turn's lease.

A page gets a line whenever its turn changes, and its last whole line says what to book should the owner die.
Nobody else writes to it, so a locked ledger cannot hold it up.
"""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from .. import diagnostics
from ..contract.errors import storage_error
from ..forks import keep_from_forks
from .entry import Entry

if TYPE_CHECKING:
    from filelock import BaseFileLock

logger = diagnostics.get_logger(__name__)

_SUFFIX = ".jsonl"
# A page is made a moment before it is locked. One that stays empty and unlocked for this long was left by a kill.
_EMPTY_PAGE_SECONDS = 3600
_POLL_SECONDS = 0.002

# This process's pages, by path, which need neither reading nor probing.
_own_pages: dict[str, "Page"] = {}
os.register_at_fork(after_in_child=_own_pages.clear)


class Page:
    """Its methods may be called from any thread. A settled turn's entry is the last that it takes."""

    def __init__(self, folder: Path) -> None:
        self.entry: Entry | None = None
        self._folder = folder
        self._path = f"{folder}/{uuid.uuid4().hex}{_SUFFIX}"
        self._turns = threading.Lock()
        self._descriptor = -1
        keep_from_forks(self)

    def fileno(self) -> int:
        return self._descriptor

    @property
    def is_running(self) -> bool:
        return self._descriptor >= 0 and self.entry is not None and self.entry.outcome == "running"

    def write(self, entry: Entry) -> None:
        """Outlives a kill when this returns. Only the first call does more than append a line."""
        with self._turns:
            if self.entry and not self.entry.is_open:
                return
            self.entry = entry
            try:
                # The first newline ends whatever a failed write left.
                line = b"\n" + entry.to_line()
                descriptor = self._open()
                while line:
                    line = line[os.write(descriptor, line) :]
            except OSError as error:
                raise storage_error(f"write in {self._folder}", error) from None

    def prepare(self) -> None:
        """Does ahead of time the slow part of the first `write`. If it fails, that reports why."""
        with self._turns, suppress(OSError):
            if self.entry is None:
                self._open()

    def sync(self) -> None:
        """What is written outlives a power cut when this returns."""
        try:
            with suppress(FileNotFoundError):  # It has been booked meanwhile, or could not be written at all.
                _sync(self._path)
                _sync(self._folder)
        except OSError as error:
            logger.warning("A power cut could lose a turn's credits: %s cannot be synced (%s).", self._path, error)

    def close(self, *, is_booked: bool) -> None:
        """A page that is not booked stays, for whoever next finds the ledger writable."""
        with self._turns:
            if is_booked:
                _remove(self._path)
            descriptor, self._descriptor = self._descriptor, -1
            if descriptor >= 0:
                os.close(descriptor)
            _own_pages.pop(self._path, None)

    def _open(self) -> int:
        if self._descriptor < 0:
            _make(self._folder)
            _own_pages[self._path] = self
            self._descriptor = _open_with_lease(self._path)
        return self._descriptor


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "journal"

    def read(self) -> tuple[list[Entry], dict[str, Entry | None]]:
        """The entries of live owners, and by its page what each departed owner left to be booked."""
        live: list[Entry] = []
        left: dict[str, Entry | None] = {}
        for path in self._pages():
            if own := _own_pages.get(path):
                live += [own.entry] if own.entry else []
                continue
            is_in_use, entry = _probe(path)
            if not is_in_use:
                left[path] = _as_left(entry)
            elif entry:
                live.append(entry)
        return live, left

    def remove(self, page: str) -> None:
        _remove(page)

    @contextmanager
    def alone(self, purpose: str, seconds: float) -> Iterator[bool]:
        """Keeps out every other thread and process with this purpose. Gives False if it cannot in time."""
        with ExitStack() as stack:
            try:
                _make(self.folder)
                stack.enter_context(
                    _lock(f"{self.folder}/{purpose}.lock").acquire(seconds, poll_interval=_POLL_SECONDS)
                )
            except OSError:
                is_alone = False
            else:
                is_alone = True
            yield is_alone

    def _pages(self) -> list[str]:
        try:
            return [f"{self.folder}/{name}" for name in os.listdir(self.folder) if name.endswith(_SUFFIX)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise storage_error(f"read {self.folder}", error) from None


def _lock(path: str) -> "BaseFileLock":
    from filelock import FileLock  # It takes 20 ms to import, and `usage` seldom needs it.

    return FileLock(path, mode=0o600, thread_local=False)


def _open_with_lease(path: str) -> int:
    from filelock import lock_descriptor  # A `FileLock` would cost each turn most of a millisecond.

    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        lock_descriptor(descriptor, poll_interval=_POLL_SECONDS)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make(folder: Path) -> None:
    if not os.path.isdir(folder):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)


def _probe(path: str) -> tuple[bool, Entry | None]:
    """Whether the page may have an owner, and its last entry. The probe's lock keeps a new owner out meanwhile."""
    try:
        with open(path, "rb") as page:
            is_leased, lines = _is_leased(page), page.read().splitlines()
            is_new = not lines and time.time() - os.fstat(page.fileno()).st_mtime < _EMPTY_PAGE_SECONDS
    except FileNotFoundError:
        return False, None  # Booked since the folder was listed.
    except OSError as error:
        raise storage_error(f"read {path}", error) from None
    return is_leased or is_new, next(filter(None, map(Entry.from_line, reversed(lines))), None)


def _is_leased(page: BinaryIO) -> bool:
    """A lease that cannot be probed counts as held. Probes share their lock, so none passes for an owner."""
    try:
        fcntl.flock(page, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def _as_left(entry: Entry | None) -> Entry | None:
    if entry is None or entry.outcome == "admitted":
        return None  # No prompt was sent.
    return replace(entry, outcome="interrupted", is_lower_bound=True) if entry.is_open else entry


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
