"""A v2 that is killed leaves a lock on its session, and no later one loads that session."""

import json
import re
from contextlib import suppress

from ..contract.loose import amount_at
from ..launch.plan import Launch

# Start times come from the boot clock, and file times from the wall clock.
_SLACK_SECONDS = 2
_PROFILE_DIGEST = re.compile(r"-[0-9a-f]{12}(?:-|$)")


def clear_stale_lock(launch: Launch, session_id: str) -> None:
    """Call it before Kiro is started. A lock that may have a living holder stays."""
    if "/" in session_id:
        return
    lock = launch.sessions_folder / "cli" / f"{session_id}.lock"
    with suppress(OSError, ValueError):
        made_at = lock.lstat().st_mtime
        pid = amount_at(json.loads(lock.read_bytes()), "pid")
        if pid and not _may_be_held(launch, int(pid), made_at):
            lock.unlink()


def _may_be_held(launch: Launch, pid: int, made_at: float) -> bool:
    import psutil

    # In a sandbox the pid is its namespace's, and there the holder is known by the agent that it runs.
    agent = _PROFILE_DIGEST.split(launch.profile.name)[0] + "-"
    for process in psutil.process_iter(["cmdline", "create_time", "status"]):
        words, began = process.info["cmdline"] or [], process.info["create_time"] or 0
        if began > made_at + _SLACK_SECONDS or process.info["status"] == psutil.STATUS_ZOMBIE:
            continue
        is_kiro = "acp" in words or "chat" in words
        if process.pid == pid and (is_kiro or not launch.sandbox):
            return True
        if launch.sandbox and is_kiro and any(word.startswith(agent) for word in words):
            return True
    return False
