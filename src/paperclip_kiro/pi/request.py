"""One request of pi's to its provider, as the extension forwards it."""

from pydantic import Field

from ..contract.config import EFFORTS
from ..contract.loose import Json
from ..contract.model import Model


class PiTool(Model):
    name: str
    description: str = ""
    parameters: Json = Field(default_factory=dict)


class Request(Model):
    model: str
    context_window: int
    thinking: str | None = None
    cwd: str
    can_ask: bool
    system_prompt: str
    tools: list[PiTool]
    messages: list[Json] = Field(repr=False)

    @property
    def effort(self) -> str | None:
        return self.thinking if self.thinking in EFFORTS else None
