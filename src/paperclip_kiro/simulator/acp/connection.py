"""JSON-RPC frames on stdout, and the requests that still await an answer."""

import queue
import threading
from collections.abc import Iterator

from .. import stdio
from ..errors import RpcError
from ..stdio import Json

POLL_SECONDS = 0.01


class Connection:
    def __init__(self, request_ids: Iterator[int | str]) -> None:
        self._request_ids = request_ids
        self._waiting: dict[str, queue.SimpleQueue[Json]] = {}

    def notify(self, method: str, params: Json) -> None:
        stdio.out_json({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request_id: object, answer: Json | RpcError) -> None:
        body = {"error": answer.body} if isinstance(answer, RpcError) else {"result": answer}
        stdio.out_json({"jsonrpc": "2.0", "id": request_id, **body})

    def request(self, method: str, params: Json, abandon: threading.Event) -> Json:
        request_id = next(self._request_ids)
        # Keyed by repr, so that an answer with the id "0" does not settle the request 0.
        inbox = self._waiting[repr(request_id)] = queue.SimpleQueue()
        stdio.out_json({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        while not abandon.is_set():
            try:
                return inbox.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
        return {}

    def deliver(self, response: Json) -> None:
        if inbox := self._waiting.pop(repr(response.get("id")), None):
            result = response.get("result")
            inbox.put(result if isinstance(result, dict) else {})
