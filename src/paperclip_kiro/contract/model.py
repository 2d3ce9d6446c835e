from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

ADAPTER_TYPE = "kiro_acp"
PROVIDER = "kiro"


class Model(BaseModel):
    """snake_case in Python, Paperclip's camelCase as JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
