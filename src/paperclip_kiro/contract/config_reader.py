"""From what a web form saved to a valid `AgentConfig`."""

from dataclasses import dataclass
from functools import cache, lru_cache

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from . import flags
from .config import AUTO_MODEL, EFFORTS, AgentConfig
from .config_form import accepted_values, named, settings
from .errors import KiroError, config_error
from .events import Warn
from .loose import Json, text_at
from .model import near_miss

EFFORT_KEYS = ("effort", "thinkingEffort", "reasoningEffort", "modelReasoningEffort", "kiroEffort")
_KEEP_SPACES = ("promptTemplate", "bootstrapPromptTemplate")
# Paperclip's own keys that resemble ours.
_NOT_TYPOS = frozenset({"mode", "instructionsEntryFile", "instructionsBundleMode", *EFFORT_KEYS})
_MOST_KEYS_CHECKED = 200
_LONGEST_SHOWN = 80


@dataclass(frozen=True)
class Effort:
    key: str
    value: str

    @property
    def problem(self) -> str | None:
        if self.value in EFFORTS:
            return None
        return f"{_named(self.key)} is {_shown(self.value)}, and Kiro knows only {', '.join(EFFORTS)}."


def respell(raw: Json) -> Json:
    """Each snake_case setting under its own key. One that is set both ways stays so, for `read_config` to judge."""
    spelled = dict(raw)
    for snake in raw.keys() & _keys_by_snake_case():
        key = _keys_by_snake_case()[snake]
        if _is_blank(raw[snake]):
            del spelled[snake]
        elif _is_blank(raw.get(key)):
            spelled[key] = spelled.pop(snake)
    return spelled


def read_config(raw: Json, warn: Warn) -> AgentConfig:
    given = {key: value for key, value in respell(raw).items() if not _is_blank(value)}
    for snake in sorted(given.keys() & _keys_by_snake_case()):
        key = _keys_by_snake_case()[snake]
        if _validate({key: given.pop(snake)}) != _validate({key: given[key]}):
            raise config_error(f"The setting {_named(key)} is also given as {snake}, with another value", "Remove one.")
    for key in list(given)[:_MOST_KEYS_CHECKED]:
        if meant := _near_miss(key):
            warn(f'The setting "{key}" is unknown and ignored. Did you mean {named(meant)}?')
    if (effort := read_effort(given)) and effort.problem:
        warn(f"{effort.problem} The model's own effort is used.")
    return _validate(given)


def read_effort(raw: Json) -> Effort | None:
    given = respell(raw)
    if (key := next((key for key in EFFORT_KEYS if not _is_blank(given.get(key))), None)) is None:
        return None
    written = str(given[key]).strip()
    return Effort(key, written.lower() if written.lower() in EFFORTS else written)


def check_extra_args(config: AgentConfig) -> None:
    if reserved := flags.split_off(config.extra_args, flags.RESERVED)[1]:
        raise config_error(
            f"{named('extraArgs')} holds {', '.join(reserved)}, which the adapter sets itself",
            f"Remove it, and use one of {', '.join(map(named, ('model', 'effort', 'baseAgent', 'agentEngine')))}.",
        )
    if stray := flags.stray_words(config.extra_args):
        raise config_error(
            f"{named('extraArgs')} holds {stray[0]!r}, which is neither a flag nor a flag's value", "Remove it."
        )


def _validate(given: Json) -> AgentConfig:
    values = {
        key: value.strip() if isinstance(value, str) and key not in _KEEP_SPACES else value
        for key, value in given.items()
        if key in settings() and key != "effort"
    }
    if (effort := read_effort(given)) and not effort.problem:
        values["effort"] = effort.value
    if text_at(values, "model").lower() == AUTO_MODEL:
        values["model"] = AUTO_MODEL
    try:
        return AgentConfig.model_validate(values)
    except ValidationError as error:
        raise _explain(error, values) from None


@cache
def _keys_by_snake_case() -> dict[str, str]:
    return {to_snake(key): key for key in (*settings(), *EFFORT_KEYS) if not key.islower()}


def _named(key: str) -> str:
    """The effort's other keys are in no form."""
    return named(key) if key in settings() else key


def _shown(value: object) -> str:
    """Whole or not at all: half a secret would not be masked."""
    return written if len(written := repr(value)) <= _LONGEST_SHOWN else "not valid"


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


@lru_cache(maxsize=256)
def _near_miss(key: str) -> str | None:
    return None if key in settings() or key in _NOT_TYPOS else near_miss(key, settings())


def _explain(error: ValidationError, values: Json) -> KiroError:
    problems = {}
    for detail in error.errors():
        key = str(detail["loc"][0])
        accepted = detail.get("ctx", {}).get("error") or accepted_values(key)
        # These two may hold secrets, so their values are not repeated.
        shown = "not valid" if key in ("env", "extraArgs") else _shown(values[key])
        problems[key] = f"The setting {named(key)} is {shown}; it accepts {accepted}"
    return config_error(". ".join(problems.values()), "Correct it in the agent's configuration.")
