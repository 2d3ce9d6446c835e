import difflib
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

ADAPTER_TYPE = "kiro_acp"
PROVIDER = "kiro"


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is probably a misspelling of, whatever its case and underscores."""
    by_letters = {one.lower().replace("_", ""): one for one in known}
    close = difflib.get_close_matches(name[:100].lower().replace("_", ""), by_letters, n=1, cutoff=0.8)
    return by_letters[close[0]] if close else None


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

    @model_validator(mode="before")
    @classmethod
    def _warn_of_misspellings(cls, given: Any) -> Any:
        """Paperclip has fields that we have no use for. None is like one of ours, and none has an underscore."""
        if isinstance(given, dict) and cls.model_config.get("extra") is None:
            for keyword in sorted(map(str, given.keys() - _keywords(cls))):
                meant = near_miss(keyword, cls.model_fields)
                if meant or "_" in keyword:
                    hint = f" Did you mean {meant}?" if meant else ""
                    warnings.warn(f"{cls.__name__} has no field {keyword!r}, so it is ignored.{hint}", stacklevel=3)
        return given

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


@cache
def _keywords(model: type[Model]) -> set[str]:
    return {keyword for name, field in model.model_fields.items() for keyword in (name, field.alias or name)}
