"""Just enough of an MCP client to call one tool. The SDK takes too long to import."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from .stdio import Json

PROTOCOL_VERSION = "2025-06-18"


class McpError(Exception):
    pass


class StdioTransport:
    def __init__(self, definition: Json, cwd: str) -> None:
        self._process = subprocess.Popen(
            [definition["command"], *definition.get("args", [])],
            cwd=cwd,
            env={**os.environ, **_variables(definition.get("env"))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # as in Kiro, where killing the CLI's group misses its servers
        )

    def send(self, message: Json) -> Iterable[bytes]:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class HttpTransport:
    def __init__(self, definition: Json) -> None:
        self._url = urlsplit(definition["url"])
        self._connection: http.client.HTTPConnection | None = None
        self._socket: socket.socket | None = None
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            **_variables(definition.get("headers")),
        }

    def send(self, message: Json) -> Iterable[bytes]:
        self.close()  # the previous event stream may never end, so its connection cannot be reused
        url = self._url
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self._connection = connection = connect(url.netloc)  # a call may stay open for any time
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        connection.request("POST", target, json.dumps(message).encode(), self._headers)
        self._socket = connection.sock
        response = connection.getresponse()
        if response.status >= 300:
            raise McpError(f"HTTP {response.status}: {response.read().decode(errors='replace')}")
        self._headers["MCP-Protocol-Version"] = PROTOCOL_VERSION
        if session_id := response.getheader("Mcp-Session-Id"):
            self._headers["Mcp-Session-Id"] = session_id
        is_stream = "text/event-stream" in response.getheader("Content-Type", "")
        return _event_data(response) if is_stream else [response.read()]

    def close(self) -> None:
        if self._socket:  # wakes a thread that is reading, which would otherwise hold up the close
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._connection:
            self._connection.close()


Transport = StdioTransport | HttpTransport
OnTools = Callable[[list[Json]], None]


def call_tool(
    definition: Json, cwd: str, tool: str, arguments: Json, cleanup: contextlib.ExitStack, on_tools: OnTools
) -> str:
    """Return the tool's text. The caller closes `cleanup`, and may do so early to give up."""
    try:
        transport = HttpTransport(definition) if "url" in definition else StdioTransport(definition, cwd)
        cleanup.callback(transport.close)
        result = _converse(transport, tool, arguments, on_tools)
    except (OSError, KeyError, ValueError, http.client.HTTPException) as error:
        raise McpError(f"{type(error).__name__}: {error}") from error
    text = "\n".join(block.get("text", "") for block in result.get("content", []))
    if result.get("isError"):
        raise McpError(text)
    return text


def _converse(transport: Transport, tool: str, arguments: Json, on_tools: OnTools) -> Json:
    client = {"name": "paperclip-kiro-sim", "version": "1"}
    greeting = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
    _request(transport, 1, "initialize", greeting)
    transport.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    # An unlisted tool is called all the same, so that tests see the server's own refusal.
    on_tools(_request(transport, 2, "tools/list", {}).get("tools", []))
    return _request(transport, 3, "tools/call", {"name": tool, "arguments": arguments})


def _request(transport: Transport, request_id: int, method: str, params: Json) -> Json:
    for data in transport.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}):
        message = json.loads(data) if data.strip() else {}
        if "error" in message:
            raise McpError(message["error"].get("message", "MCP error"))
        if "result" in message and message.get("id") == request_id:
            return dict(message["result"])
    raise McpError(f"connection closed: {method} response")


def _event_data(lines: Iterable[bytes]) -> Iterator[bytes]:
    data = b""
    for line in lines:
        if line.startswith(b"data:"):
            data += line.removeprefix(b"data:")
        elif not line.strip():
            yield data
            data = b""


def _variables(given: Any) -> dict[str, str]:
    """Read `env` or `headers`: a list over ACP, an object with ${VAR} references in files."""
    if isinstance(given, list):
        return {each["name"]: each["value"] for each in given}
    return {
        name: re.sub(r"\$\{(?:env:)?(\w+)\}", lambda match: os.environ.get(match[1], match[0]), value)
        for name, value in (given or {}).items()
    }
