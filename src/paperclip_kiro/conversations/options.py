"""How a server was started."""

from dataclasses import dataclass, field
from pathlib import Path

from ..contract.loose import Json
from ..files import state_dir
from .records import Settings


@dataclass(frozen=True)
class Options:
    config: Json = field(repr=False)
    wait_ms: int
    max_reply_bytes: int
    store_replies: bool
    keep_alive_sec: float = 600
    folder: Path = field(default_factory=state_dir)
    """For the conversations. The ledger stays in the state folder, where limits and `usage` look for it."""

    @property
    def base_config(self) -> Json:
        """The agent settings that all sessions share."""
        return self.config | {"engine": "acp", "cwd": "/"}

    def config_for(self, settings: Settings) -> Json:
        return self.base_config | {"cwd": str(settings.workspace), "model": settings.model, "effort": settings.effort}
