"""What concurrent simulator processes share: running totals and the journal."""

import fcntl
import json
import os

from .stdio import Json


class SharedState:
    def __init__(self, folder: str, *, journaled: bool) -> None:
        self._folder = folder
        self._journaled = journaled

    def add(self, name: str, amount: float) -> float:
        """Add to a total and return what it was before."""
        with open(self._open("totals.json", os.O_RDWR), "r+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            totals: dict[str, float] = json.loads(file.read() or "{}")
            before = totals.get(name, 0)
            file.seek(0)
            file.write(json.dumps({**totals, name: before + amount}))
            file.truncate()
        return before

    def total(self, name: str) -> float:
        return self.add(name, 0)

    def take_number(self, counter: str) -> int:
        """Return 0, 1, 2 and so on, each to one caller in one process."""
        return int(self.add(counter, 1))

    def journal(self, event: str, **fields: object) -> None:
        if not self._journaled:
            return
        entry: Json = {"event": event, "pid": os.getpid(), **fields}
        descriptor = self._open("journal.jsonl", os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, json.dumps(entry).encode() + b"\n")
        finally:
            os.close(descriptor)

    def _open(self, name: str, flags: int) -> int:
        os.makedirs(self._folder, exist_ok=True)
        # Private, because the journal holds any tokens that the client sent.
        return os.open(os.path.join(self._folder, name), flags | os.O_CREAT, 0o600)
