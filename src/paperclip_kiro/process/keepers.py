"""Where keepers come from: a Python of their own each, or forks of one that has already started."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

# Imported, since a script would be compiled anew each time, and without its package.
_START = "import sys; sys.path.append(sys.argv[1]); import keeper; getattr(keeper, sys.argv[2])(int(sys.argv[3]))"


class KeeperError(OSError):
    """Our own Python did not start, so the command was never tried."""


class _Nursery:
    """Ends by itself when this process does. Its keepers do not depend on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None

    def open(self) -> None:
        with self._lock:
            self._channel = self._channel or self._start()

    def adopt(self, lifeline: socket.socket) -> bool:
        with self._lock:
            if self._channel is None:
                return False
            try:
                socket.send_fds(self._channel, [b"+"], [lifeline.fileno()])
            except OSError:  # Somebody ended it. The next run gets a new one.
                self._channel.close()
                self._channel = None
                with suppress(OSError):
                    self._channel = self._start()
                return False
            return True

    @staticmethod
    def _start() -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = _start_python("nursery", theirs)
            except OSError:
                ours.close()
                raise
        threading.Thread(target=process.wait, daemon=True).start()
        ours.setblocking(False)
        return ours


_nursery = _Nursery()


def open_nursery() -> None:
    """For a resident host: from now on a keeper costs a fork, not a Python start-up. One idle child stays."""
    with suppress(OSError):  # The first run will say what is wrong.
        _nursery.open()


def start_keeper(lifeline: socket.socket) -> subprocess.Popen[bytes] | None:
    """Returns the keeper if it is our child, which we must wait for."""
    return None if _nursery.adopt(lifeline) else _start_python("main", lifeline)


def _start_python(role: str, channel: socket.socket) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _START, os.path.dirname(__file__), role, str(channel.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[channel.fileno()],
            cwd="/",
            # The agent can read its parent's environment, so that holds only what Python needs to start.
            env={name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")},
            start_new_session=True,
        )
    except OSError as error:
        raise KeeperError(error.errno, error.strerror, sys.executable) from None
