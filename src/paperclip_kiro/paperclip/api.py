"""Paperclip's HTTP API, as the board."""

import os
from typing import Any

from ..contract.loose import Json, text_at
from ..launch.endpoint import Origin, is_loopback, server_endpoint
from .agent_api import PaperclipError as PaperclipError
from .agent_api import route_of, untrusted_certificate

TOKEN_VARIABLES = ("PAPERCLIP_BOARD_TOKEN", "PAPERCLIP_API_KEY")


class Board:
    def __init__(self, url: str | None) -> None:
        import httpx  # Megabytes that a worker needs only for Run test.

        chosen = url or os.environ.get("PAPERCLIP_API_URL") or str(server_endpoint(os.environ))
        self.url = chosen.strip().rstrip("/").removesuffix("/api")
        origin = Origin.parse(self.url)
        if origin is None:
            raise PaperclipError(f"{chosen} is not a server's address. Give one such as http://127.0.0.1:3100.")
        token = next(filter(None, (os.environ.get(name, "").strip() for name in TOKEN_VARIABLES)), "")
        if not (token.isascii() and token.isprintable()):
            raise PaperclipError(f"The board token has characters that no token has. Set {TOKEN_VARIABLES[0]} again.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            # Loopback goes past any proxy, but not past SSL_CERT_FILE, which `trust_env` covers too.
            verify = httpx.create_ssl_context() if origin.scheme == "https" else True
            self._client = httpx.Client(
                headers=headers, timeout=60, verify=verify, trust_env=not is_loopback(origin.host)
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            # httpx's own words would show the proxy's address, which may hold a password.
            raise PaperclipError(
                "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY is not an http:// or https:// address. "
                "Name one that is, or unset the variable for this command."
            ) from None
        except OSError as error:
            raise PaperclipError(f"Cannot read the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error}.") from None

    def call(self, method: str, *path: str, body: Json | None = None, query: Json | None = None) -> Any:
        import httpx

        route = route_of(path)
        try:
            response = self._client.request(method, self.url + route, json=body, params=query)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise untrusted_certificate(self.url, str(error), "run this") from None
            raise PaperclipError(f"Cannot reach Paperclip at {self.url}: {error}. Start it, or pass --url.") from None
        try:
            answer = response.json()
        except ValueError:
            raise self._stranger(f"HTTP {response.status_code}") from None
        if not response.is_success:
            hint = f" Put a board token in {TOKEN_VARIABLES[0]}." if response.status_code in (401, 403) else ""
            reason = text_at(answer, "error").removesuffix(".") or answer
            raise PaperclipError(f"Paperclip refused {method} {route}: {reason}.{hint}")
        return answer

    def adapter(self, adapter_type: str) -> Json | None:
        return next((found for found in self.list_of("adapters", each="type") if found["type"] == adapter_type), None)

    def agents_of_type(self, adapter_type: str, company: str | None = None) -> list[Json]:
        """Of one company, by its id or name, or of all."""
        companies = [c for c in self.list_of("companies", each="name") if company in (None, c["id"], c["name"])]
        if company and len(companies) != 1:
            raise PaperclipError(f"{len(companies)} companies match {company}. Pass one's id to --company.")
        return [
            agent | {"companyName": found["name"], "companyStatus": found.get("status")}
            for found in companies
            for agent in self.list_of("companies", found["id"], "agents", each="adapterType")
            if agent["adapterType"] == adapter_type and agent["status"] != "terminated"
        ]

    def list_of(self, *path: str, each: str, query: Json | None = None) -> list[Json]:
        """`each` is a field that every item has, if this is Paperclip."""
        items = self.call("GET", *path, query=query)
        if not isinstance(items, list) or not all(text_at(item, each) for item in items):
            raise self._stranger(f"no list of {path[-1]}")
        return items

    def _stranger(self, sign: str) -> PaperclipError:
        return PaperclipError(f"{self.url} does not answer like Paperclip ({sign}). Check --url.")
