"""JSON-RPC with one `kiro-cli acp` process."""

import asyncio
from collections.abc import Callable

from ...contract.errors import ErrorCode, KiroError
from ...contract.loose import Json
from ...process.tree import Command, Exit
from ...rpc import METHOD_NOT_FOUND, Peer, Unreadable
from ...version import __version__
from ..running import RunningKiro

_INITIALIZE = {
    "protocolVersion": 1,
    "clientInfo": {"name": "paperclip-kiro", "version": __version__},
    # Offered these, v3 would send its file and shell work through us.
    "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
}


class Listener:
    """Hears what Kiro sends unasked. This one ignores it all and approves nothing."""

    def on_notification(self, method: str, params: object) -> None:
        return

    def on_permission_request(self, params: object) -> Json:
        return {"outcome": "cancelled"}

    def on_dropped_update(self, reason: str) -> None:
        return

    def on_closed(self) -> None:
        return

    async def after_reading(self) -> None:
        return


class Connection:
    def __init__(self, command: Command, listener: Listener | None = None) -> None:
        self.command = command
        self.failure: Exception | None = None
        self._listener = listener or Listener()
        self._has_prompted = False
        self.process = RunningKiro(command, self._on_stdout)
        self._peer = Peer(self.process.tree.stdin.write, self)
        self.process.finished.add_done_callback(self._on_output_ended)

    async def started(self) -> int:
        return await self.process.started()

    async def initialize(self) -> object:
        return await self.request("initialize", _INITIALIZE)

    def request(
        self, method: str, params: Json, on_result: Callable[[object], None] | None = None
    ) -> asyncio.Future[object]:
        """Fails with `RpcError` if Kiro answers so, and with `KiroError` if it never will."""
        self._has_prompted |= method == "session/prompt"
        return self._peer.request(method, params, on_result)

    def notify(self, method: str, params: Json) -> None:
        self._peer.notify(method, params)

    async def stop(self, grace_seconds: float) -> Exit:
        return await self.process.stop(grace_seconds)

    def on_notification(self, method: str, params: object) -> None:
        self._listener.on_notification(method, params)

    def on_request(self, request_id: object, method: str, params: object) -> None:
        if method == "session/request_permission":
            self._peer.respond(request_id, {"outcome": self._listener.on_permission_request(params)})
        else:
            self._peer.reject(request_id, METHOD_NOT_FOUND, "Method not found")

    def on_unreadable(self, frame: Unreadable) -> None:
        if frame.is_awaited:
            cause = f"A request or response from Kiro cannot be read: {frame.reason}"
            self._fail(KiroError(ErrorCode.PROTOCOL, cause, "Have the agent work with less data at a time."))
        else:
            self._listener.on_dropped_update(frame.reason)

    async def _on_stdout(self, data: bytes) -> None:
        self._peer.feed(data)
        await self._listener.after_reading()

    def _on_output_ended(self, reader: asyncio.Task[None]) -> None:
        fault = None if reader.cancelled() else reader.exception()
        if isinstance(fault, Exception):
            self._fail(fault)
        else:
            self._fail((None if self._has_prompted else self.process.refusal_to_start()) or self.process.crash())

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self._peer.close(failure)
        self._listener.on_closed()
