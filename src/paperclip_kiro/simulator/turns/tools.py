"""Tool calls, and the real work behind them."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from ..permissions import Action
from ..stdio import Json
from .turn import Turn

POLL_SECONDS = 0.01
KINDS = {"shell": "execute", "write": "edit", "read": "read"}


def new_call_id() -> str:
    return f"tooluse_{uuid.uuid4().hex[:22]}"


@dataclass
class Call:
    action: Action
    text: str = ""  # what a write puts in the file
    old_text: str | None = None
    arguments: Json = field(default_factory=dict)
    id: str = field(default_factory=new_call_id)

    @property
    def kind(self) -> str:
        return KINDS.get(self.action.tool, "other")


@dataclass
class Result:
    text: str
    failed: bool = False
    stderr: str = ""
    exit_code: int | None = None  # set once a shell command has run


def run_shell(turn: Turn, command: str) -> Result:
    # Files, not pipes, so that a background job cannot hold the call open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            ["sh", "-c", command],
            cwd=turn.session.cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
        try:
            while process.poll() is None:
                turn.pause(POLL_SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        stdout.seek(0)
        stderr.seek(0)
        output, errors = (file.read().decode(errors="replace") for file in (stdout, stderr))
    # Only v3 is known to fail the call on a non-zero exit.
    failed = process.returncode != 0 and turn.session.engine == "v3"
    return Result(output, failed, errors, process.returncode)


def existing_text(path: str) -> str | None:
    try:
        return read_file(path).text if os.path.isfile(path) else None
    except OSError:
        return None


def read_file(path: str) -> Result:
    return Result(Path(path).read_text(encoding="utf-8", errors="replace"))


def write_file(path: str, text: str) -> Result:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return Result(f"Successfully created {path} ({len(text.splitlines())} lines).")


def call_mcp(turn: Turn, server: str, tool: str, arguments: Json) -> Result:
    from ..mcp_client import McpError, call_tool  # http.client is slow to import

    servers = turn.session.servers
    if server not in servers.definitions or servers.status(server) != "connected":
        return Result(f"MCP server '{server}' is not connected", failed=True)
    results: list[Result] = []

    def call() -> None:
        try:
            text = call_tool(servers.definitions[server], turn.session.cwd, tool, arguments, cleanup)
            results.append(Result(text))
        except McpError as error:
            results.append(Result(str(error), failed=True))

    # In a thread, so that a silent server cannot hold up a cancel.
    with contextlib.ExitStack() as cleanup:
        worker = threading.Thread(target=call, daemon=True)
        worker.start()
        while worker.is_alive():
            turn.pause(POLL_SECONDS)
    return results[0] if results else Result("Malformed MCP answer", failed=True)
