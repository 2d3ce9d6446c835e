"""Where the two engines say the same thing differently."""

from abc import ABC, abstractmethod
from pathlib import Path

from ...contract.config import Engine
from ...contract.loose import Json, dig, text_at
from ...credits.balance import Balance
from ..usage import balance_from_json
from .connection import Connection
from .session_state import SessionState


class Dialect(ABC):
    engine: Engine

    @abstractmethod
    def choose_agent(self, name: str) -> Json:
        """What to add to `session/new`."""

    @abstractmethod
    async def set_model(self, kiro: Connection, session: SessionState, model: str) -> None: ...

    @abstractmethod
    async def balance(self, kiro: Connection, session_id: str) -> Balance | None: ...

    async def balance_without_session(self, kiro: Connection, cwd: Path) -> Balance | None:
        return await self.balance(kiro, "")


class V2(Dialect):
    engine: Engine = "v2"

    def choose_agent(self, name: str) -> Json:
        return {}  # It is on the command line.

    async def set_model(self, kiro: Connection, session: SessionState, model: str) -> None:
        # Not the `model` command, which has been seen to change the user's default.
        await kiro.request("session/set_model", {"sessionId": session.session_id, "modelId": model})

    async def balance(self, kiro: Connection, session_id: str) -> Balance | None:
        usage = {"sessionId": session_id, "command": {"command": "usage", "args": {}}}
        return balance_from_json(await kiro.request("_kiro.dev/commands/execute", usage))

    async def balance_without_session(self, kiro: Connection, cwd: Path) -> Balance | None:
        session = await kiro.request("session/new", {"cwd": str(cwd), "mcpServers": []})
        return await self.balance(kiro, text_at(session, "sessionId"))


class V3(Dialect):
    engine: Engine = "v3"

    def choose_agent(self, name: str) -> Json:
        return {"_meta": {"kiro": {"modeId": name}}}

    async def set_model(self, kiro: Connection, session: SessionState, model: str) -> None:
        await set_option(kiro, session, "model", model)

    async def balance(self, kiro: Connection, session_id: str) -> Balance | None:
        # Not advertised, but Kiro's own interface uses it, and a refusal does no harm.
        return balance_from_json(await kiro.request("_kiro/account/getUsage", {}))


def dialect_for(initialized: object) -> Dialect:
    """Both engines speak protocol version 1, so their capabilities tell them apart."""
    return V2() if dig(initialized, "agentCapabilities", "_meta", "kiro") is None else V3()


async def set_option(kiro: Connection, session: SessionState, option: str, value: str) -> None:
    params = {"sessionId": session.session_id, "configId": option, "value": value}
    await kiro.request("session/set_config_option", params, session.on_options)
