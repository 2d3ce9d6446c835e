"""Leaves behind the kind of process that is hardest for a client to clean up."""

import subprocess

LIFETIME_SECONDS = 600  # so that a failed test does not leak it for ever

# The shell exits at once, which orphans `sleep`. Its pid comes back on stderr.
_SCRIPT = f"trap '' TERM HUP; env -i /bin/sleep {LIFETIME_SECONDS} 2>/dev/null & echo $! >&2"


def leave_daemon(*, hold_stdout: bool) -> int:
    shell = subprocess.run(
        ["/bin/sh", "-c", _SCRIPT],
        env={},
        stdin=subprocess.DEVNULL,
        stdout=None if hold_stdout else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        check=True,
    )
    return int(shell.stderr)
