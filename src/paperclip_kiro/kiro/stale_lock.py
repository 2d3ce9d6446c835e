"""A Kiro that is killed leaves its session locked: v2 for good, and v3, by its lease, for minutes."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import amount_at
from ..files import read_text

if TYPE_CHECKING:
    from ..launch.plan import Launch

# Start times come from the boot clock, and file times from the wall clock.
_SLACK_SECONDS = 2
_USUAL_STARTUP_SECONDS = 90
_PROFILE_DIGEST = re.compile(r"-[0-9a-f]{12}(?:-|$)")


def clear_stale_lock(launch: "Launch", session_id: str) -> None:
    """Call it before Kiro is started. A lock that may have a living holder stays."""
    with suppress(OSError, ValueError, RecursionError, KiroError):
        lock = _lock_of(launch, session_id)
        made_at = lock.lstat().st_mtime
        pid = amount_at(json.loads(read_text(lock, ErrorCode.STORAGE)), "pid")
        if pid and not _may_be_held(launch, int(pid), made_at):
            lock.unlink()


def clear_own_lock(launch: "Launch", session_id: str, held_until: float) -> None:
    """For a Kiro that we saw work and then die: proof even where a pid is none. A later lock is a successor's."""
    with suppress(OSError, ValueError):
        if (lock := _lock_of(launch, session_id)).lstat().st_mtime < held_until:
            lock.unlink()


def _lock_of(launch: "Launch", session_id: str) -> Path:
    if "/" in session_id:
        raise ValueError("It is no file's name.")
    if launch.route.engine == "v3":
        return launch.sessions_folder.parent / "session-leases" / f"{session_id}.lease"
    return launch.sessions_folder / "cli" / f"{session_id}.lock"


def _may_be_held(launch: "Launch", pid: int, made_at: float) -> bool:
    import psutil

    agent, cwd = _PROFILE_DIGEST.split(launch.profile.name)[0], os.path.realpath(launch.site.cwd)
    for process in psutil.process_iter(["cmdline", "create_time", "cwd", "status"]):
        words, age = process.info["cmdline"] or [], made_at - (process.info["create_time"] or 0)
        if age < -_SLACK_SECONDS or process.info["status"] == psutil.STATUS_ZOMBIE:
            continue
        is_kiro = "acp" in words or "chat" in words
        if process.pid == pid and (is_kiro or not launch.sandbox):
            return True
        # In a sandbox the pid is its namespace's. The holder is then a Kiro of this agent that was just starting.
        was_starting = age < max(launch.config.startup_timeout_sec, _USUAL_STARTUP_SECONDS)
        runs_agent = is_kiro and any(_PROFILE_DIGEST.split(word)[0] == agent for word in words)
        # A lease may be renewed at any age, and v3's command line need not name the agent.
        could_hold = is_kiro if launch.route.engine == "v3" else was_starting and runs_agent
        if launch.sandbox and could_hold and process.info["cwd"] == cwd:
            return True
    return False
