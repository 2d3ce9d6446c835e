"""A run's own folder, and the lock on it that proves the run alive.

The server holds the `flock`, and so does the keeper of Kiro's processes. It therefore comes free only when the
server has let go or died, and the last process of the run has ended too.
"""

import fcntl
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

from ..contract.errors import storage_error
from ..files import make_state_dir, state_dir
from .records import now


class Lease:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.temp = _folder(run_id) / "tmp"
        try:
            make_state_dir()
            self.temp.mkdir(mode=0o700, parents=True)
            self.descriptor = os.open(_folder(run_id), os.O_RDONLY)
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        except OSError as error:
            raise storage_error("make the run's folder", error) from None

    def renew(self) -> None:
        """Only dates the run's end, should nobody be left to record it. A lease never expires."""
        os.utime(self.descriptor)

    def release(self) -> None:
        os.close(self.descriptor)


def abandoned_at(run_id: str) -> datetime | None:
    """When the run was last known to be alive, or None if it still is."""
    try:
        descriptor = os.open(_folder(run_id), os.O_RDONLY)
    except FileNotFoundError:
        return now()
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return datetime.fromtimestamp(os.fstat(descriptor).st_mtime, UTC)
    except BlockingIOError:
        return None
    finally:
        os.close(descriptor)


def remove_folder(run_id: str) -> None:
    shutil.rmtree(_folder(run_id), ignore_errors=True)


def _folder(run_id: str) -> Path:
    return state_dir() / "runs" / run_id
