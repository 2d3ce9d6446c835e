"""Paperclip's HTTP API, as a run's agent. Nearly every run calls it, so this uses the leanest client that there is."""

import http.client
import json
import os
import ssl
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlencode

from ..contract.loose import Json, text_at
from ..contract.request import ExecutionContext
from ..launch.endpoint import server_endpoint
from ..threads import in_daemon_thread

_CALL_SECONDS = 10


class PaperclipError(Exception):
    """The cause, and what to do about it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the server refused a run's call."""


async def call_as_agent(
    run: ExecutionContext, method: str, *path: str, body: Json | None = None, query: Json | None = None
) -> Any:
    """With the run's own token, so with no more rights than its agent has. It never goes through a proxy."""
    if not run.auth_token:
        # A server without logins would take the call as the board's.
        raise PaperclipError("Paperclip gave this run no token.")
    server = server_endpoint(os.environ)
    target = route_of(path) + (f"?{urlencode(query)}" if query else "")
    headers = {"Authorization": f"Bearer {run.auth_token}", "X-Paperclip-Run-Id": run.run_id}
    if body is not None:
        headers["Content-Type"] = "application/json"

    def exchange() -> tuple[int, Any]:
        connect = http.client.HTTPSConnection if server.scheme == "https" else http.client.HTTPConnection
        with closing(connect(server.host, server.port, timeout=_CALL_SECONDS)) as connection:
            connection.request(method, target, None if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    try:
        status, answer = await in_daemon_thread(exchange)
    except ssl.SSLCertVerificationError as error:
        raise untrusted_certificate(str(server), error.verify_message, "start Paperclip") from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise PaperclipError(f"Paperclip did not answer ({type(error).__name__}).") from None
    if not 200 <= status < 300:
        raise PaperclipError(f"Paperclip refused ({status}): {text_at(answer, 'error') or answer}", status)
    return answer


def untrusted_certificate(server: str, reason: str, action: str) -> PaperclipError:
    return PaperclipError(
        f"The certificate of {server} is not trusted ({reason}). Use an address that it names, and if it is from "
        f"your own authority, {action} with SSL_CERT_FILE naming a bundle that includes it."
    )


def route_of(path: tuple[str, ...]) -> str:
    return "/api/" + "/".join(quote(part, safe="") for part in path)
