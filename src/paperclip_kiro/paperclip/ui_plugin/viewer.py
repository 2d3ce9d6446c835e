"""Paperclip's API with the rights of whoever has the page open."""

import asyncio
from typing import Any
from urllib.parse import quote, urlencode

from ...contract.loose import Json, dig, text_at
from ...rpc import RpcError
from ...worker import Call
from ..api import Board, PaperclipError


class ViewersBoard(Board):
    """The browser makes each call, under its own login. So no board token is stored, and none is lent to a viewer.

    Like any `Board` it blocks, and so belongs in a thread. What it returns is the viewer's word: show it, or send
    it back, but start no program by it.
    """

    def __init__(self, call: Call) -> None:
        self.url = "Paperclip"
        self._call = call
        self._loop = asyncio.get_running_loop()

    def call(self, method: str, *path: str, body: Json | None = None, query: Json | None = None) -> Any:
        route = "/api/" + "/".join(quote(part, safe="") for part in path)
        request = {"method": method, "url": f"{route}?{urlencode(query)}" if query else route, "body": body}
        try:
            response = asyncio.run_coroutine_threadsafe(self._call.ask("fetch", request), self._loop).result()
        except (RpcError, ConnectionError):
            raise PaperclipError("The page was closed.") from None
        if not dig(response, "ok"):
            raise PaperclipError(f"Paperclip refused {method} {route}: {text_at(response, 'body', 'error')}.")
        return dig(response, "body")
