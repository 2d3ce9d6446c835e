"""Turns that are not in the ledger yet: one small file each, a page, with a lease that proves its owner alive.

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
from typing import TYPE_CHECKING

from ..contract.errors import storage_error
from .entry import Entry

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PAGE, _LEASE = ".jsonl", ".lease"
# A lease is made a moment before its page. One that stays alone for this long was left by a kill.
_LONE_LEASE_SECONDS = 3600

# This process's pages, by path, which need neither reading nor probing.
_own_pages: dict[str, "Page"] = {}


class Page:
    """Its methods may be called from any thread. A settled turn's entry is the last that it takes."""

    def __init__(self, folder: Path) -> None:
        self.entry: Entry | None = None
        self._folder = folder
        self._stem = f"{folder}/{uuid.uuid4().hex}"
        self._turns = threading.Lock()
        self._lease: int | None = None
        self._descriptor: int | None = None
        self._is_listed = False

    @property
    def is_running(self) -> bool:
        return self._descriptor is not None and self.entry is not None and self.entry.outcome == "running"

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
        """Does ahead of time the slow part of the first `write` and `sync`. If it fails, they report why."""
        with self._turns, suppress(OSError):
            if self.entry is None:
                self._open()
                self._sync_folder()

    def sync(self) -> None:
        """Outlives a power cut when this returns."""
        try:
            _sync(self._stem + _PAGE)
            self._sync_folder()
        except OSError as error:
            raise storage_error(f"write in {self._folder}", error) from None

    def close(self, *, is_booked: bool) -> None:
        """A page that is not booked stays, for whoever next finds the ledger writable."""
        with self._turns:
            if is_booked:
                _remove(self._stem)
            for descriptor in (self._descriptor, self._lease):
                if descriptor is not None:
                    os.close(descriptor)
            self._descriptor = self._lease = None
            _own_pages.pop(self._stem, None)

    def _open(self) -> int:
        if self._descriptor is None:
            _make(self._folder)
            _own_pages[self._stem] = self
            self._lease = _take_lease(self._stem + _LEASE) if self._lease is None else self._lease
            self._descriptor = os.open(self._stem + _PAGE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        return self._descriptor

    def _sync_folder(self) -> None:
        if not self._is_listed:
            _sync(self._folder)
            self._is_listed = True


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "journal"

    def read(self) -> tuple[list[Entry], dict[str, Entry | None]]:
        """The entries of live owners, and by its page what each departed owner left to be booked."""
        live: list[Entry] = []
        left: dict[str, Entry | None] = {}
        for stem, has_page in self._stems().items():
            if own := _own_pages.get(stem):
                live += [own.entry] if own.entry else []
            elif not has_page:
                _remove_lone_lease(stem)
            # The lease is probed first: a dead owner's page can no longer change.
            elif _is_held(stem + _LEASE):
                live += filter(None, [_last_entry(stem)])
            else:
                left[stem] = _as_left(_last_entry(stem))
        return live, left

    def remove(self, page: str) -> None:
        _remove(page)

    @contextmanager
    def alone(self, purpose: str, seconds: float) -> Iterator[bool]:
        """Keeps out every other thread and process with this purpose. Gives False if it cannot in time."""
        with ExitStack() as stack:
            try:
                _make(self.folder)
                stack.enter_context(_lock(f"{self.folder}/{purpose}.lock").acquire(seconds, poll_interval=0.002))
            except OSError:
                is_alone = False
            else:
                is_alone = True
            yield is_alone

    def _stems(self) -> dict[str, bool]:
        """Each page's or lease's path without its suffix, and whether it has a page."""
        try:
            names = set(os.listdir(self.folder))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise storage_error(f"read {self.folder}", error) from None
        stems = {stem for stem, suffix in map(os.path.splitext, names) if suffix in (_PAGE, _LEASE)}
        return {f"{self.folder}/{stem}": stem + _PAGE in names for stem in stems}


def _lock(path: str) -> "BaseFileLock":
    from filelock import FileLock  # It takes 20 ms to import, and `usage` seldom needs it.

    return FileLock(path, mode=0o600, thread_local=False)


def _take_lease(path: str) -> int:
    from filelock import lock_descriptor  # A `FileLock` would cost each turn most of a millisecond.

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        lock_descriptor(descriptor)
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


def _is_held(lease: str) -> bool:
    """A lease that cannot be probed counts as held. Probes share their lock, so none passes for an owner."""
    try:
        with open(lease, "rb") as probe:
            fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _last_entry(stem: str) -> Entry | None:
    try:
        lines = Path(stem + _PAGE).read_bytes().splitlines()
    except FileNotFoundError:
        return None  # Booked since the folder was listed.
    except OSError as error:
        raise storage_error(f"read {stem}{_PAGE}", error) from None
    return next(filter(None, map(Entry.from_line, reversed(lines))), None)


def _as_left(entry: Entry | None) -> Entry | None:
    if entry is None or entry.outcome == "admitted":
        return None  # No prompt was sent.
    return replace(entry, outcome="interrupted", is_lower_bound=True) if entry.is_open else entry


def _remove(stem: str) -> None:
    for suffix in (_PAGE, _LEASE):
        with suppress(OSError):
            os.unlink(stem + suffix)


def _remove_lone_lease(stem: str) -> None:
    with suppress(OSError):
        if time.time() - os.stat(stem + _LEASE).st_mtime > _LONE_LEASE_SECONDS and not _is_held(stem + _LEASE):
            os.unlink(stem + _LEASE)
