"""The MCP servers of Kiro's files, and the user's consent to a workspace's own."""

import hashlib
import json
import shlex
from functools import lru_cache
from pathlib import Path

from ..contract.errors import KiroError
from ..contract.loose import Json, list_at, object_at, text_at
from ..contract.request import AgentContext
from ..files import make_state_dir, state_dir
from ..launch.mcp import VARIABLE, read_mcp_json
from ..launch.site import site_of
from .screen import Screen

_FILE = Path("settings", "mcp.json")


class ServerChooser:
    def __init__(self) -> None:
        self._answers: dict[str, bool] = {}
        """Those given in this pi. Only a yes is kept for the next."""

    async def choose(self, settings: Json, screen: Screen) -> Json:
        """A workspace's server that has no consent is marked as disabled, unless the user has one of that name."""
        *own_files, path = _files(json.dumps(settings))
        own = {name: server for each in own_files for name, server in _read(each, screen).items()}
        offered = _read(path, screen)
        if not offered or path.resolve() in [each.resolve() for each in own_files]:
            return own
        enabled = {name: server for name, server in offered.items() if not server.get("disabled")}
        if not enabled or await self._is_agreed(path, enabled, screen):
            return own | offered
        return own | offered | {name: own.get(name, {"disabled": True}) for name in enabled}

    async def _is_agreed(self, path: Path, servers: Json, screen: Screen) -> bool:
        """Consent is to these definitions in this place, so a changed file is asked about again."""
        digest = hashlib.sha256(json.dumps([str(path), servers], sort_keys=True).encode()).hexdigest()
        record = state_dir() / "pi-mcp-consent" / digest
        if digest in self._answers or record.exists():
            return self._answers.get(digest, True)
        if not screen.can_ask:
            screen.warn(f"The MCP servers of {path} are not started. To agree to them, run pi here without -p.")
            return False
        listed = "\n".join(_describe(name, server) for name, server in servers.items())
        answer = await screen.confirm(
            "Start this workspace's MCP servers?", f"{path} names these. They run with your rights.\n{listed}"
        )
        if answer is not None:
            self._answers[digest] = answer
        if answer:
            _keep(record, path, screen)
        return bool(answer)


@lru_cache(maxsize=1)
def _files(settings: str) -> tuple[Path, Path, Path]:
    """Each turn reads them, and seldom with other settings. The later wins."""
    site = site_of(AgentContext(config=json.loads(settings)))
    return site.user_home / ".config" / "kiro" / _FILE, site.kiro_home / _FILE, site.cwd / ".kiro" / _FILE


def _read(path: Path, screen: Screen) -> Json:
    try:
        return read_mcp_json(path)
    except KiroError as error:
        screen.warn(f"A file's MCP servers are left out. {error}")
        return {}


def _keep(record: Path, path: Path, screen: Screen) -> None:
    try:
        make_state_dir()
        record.parent.mkdir(exist_ok=True)
        record.write_bytes(bytes(path) + b"\n")
    except OSError as error:
        screen.warn(f"Your answer holds only until pi exits: {record} cannot be written ({error.strerror}).")


def _describe(name: str, server: Json) -> str:
    """All that decides what runs and what it is given, on one line."""
    command = [text_at(server, "command"), *map(str, list_at(server, "args"))] if server.get("command") else []
    parts = [f"{name}:", shlex.join(command), text_at(server, "url")]
    if variables := object_at(server, "env"):
        parts.append(f"(sets {', '.join(variables)})")
    if wanted := VARIABLE.findall(str(server)):
        parts.append(f"(reads your {', '.join(dict.fromkeys(wanted))})")
    return json.dumps(" ".join(filter(None, parts)), ensure_ascii=False)[1:-1]
