"""From what a web form saved to a valid `AgentConfig`."""

import difflib
from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError

from . import flags
from .config import AUTO_MODEL, EFFORTS, AgentConfig
from .config_form import accepted_values, settings
from .errors import KiroError, config_error
from .events import Warn
from .loose import Json, text_at

EFFORT_KEYS = ("effort", "thinkingEffort", "reasoningEffort", "modelReasoningEffort", "kiroEffort")
_KEEP_SPACES = ("promptTemplate", "bootstrapPromptTemplate")
# Paperclip's own keys that resemble ours.
_NOT_TYPOS = frozenset({"mode", "instructionsEntryFile", "instructionsBundleMode", *EFFORT_KEYS})


@dataclass(frozen=True)
class Effort:
    key: str
    value: str

    @property
    def problem(self) -> str | None:
        if self.value in EFFORTS:
            return None
        return f'{self.key} is "{self.value[:40]}", and Kiro knows only {", ".join(EFFORTS)}.'


def read_config(raw: Json, warn: Warn) -> AgentConfig:
    given = {key: value for key, value in raw.items() if not _is_blank(value)}
    for key in given:
        if meant := _near_miss(key):
            warn(f'The setting "{key}" is unknown and ignored. Did you mean {meant}?')
    values = {
        key: value.strip() if isinstance(value, str) and key not in _KEEP_SPACES else value
        for key, value in given.items()
        if key in settings() and key != "effort"
    }
    if effort := read_effort(raw):
        if effort.problem:
            warn(f"{effort.problem} The model's own effort is used.")
        else:
            values["effort"] = effort.value
    if text_at(values, "model").lower() == AUTO_MODEL:
        values["model"] = AUTO_MODEL
    try:
        return AgentConfig.model_validate(values)
    except ValidationError as error:
        raise _explain(error, values) from None


def read_effort(raw: Json) -> Effort | None:
    key = next((key for key in EFFORT_KEYS if not _is_blank(raw.get(key))), None)
    return Effort(key, str(raw[key]).strip().lower()) if key else None


def check_extra_args(config: AgentConfig) -> None:
    if reserved := flags.split_off(config.extra_args, flags.RESERVED)[1]:
        raise config_error(
            f"extraArgs holds {', '.join(reserved)}, which the adapter sets itself",
            "Remove it, and use the settings model, effort, baseAgent or agentEngine.",
        )
    if stray := flags.stray_words(config.extra_args):
        raise config_error(f"extraArgs holds {stray[0]!r}, which is neither a flag nor a flag's value", "Remove it.")


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


@lru_cache(maxsize=256)
def _near_miss(key: str) -> str | None:
    if key in settings() or key in _NOT_TYPOS:
        return None
    ours = {known.lower(): known for known in settings()}
    close = difflib.get_close_matches(key.lower().replace("_", ""), ours, n=1, cutoff=0.8)
    return ours[close[0]] if close else None


def _explain(error: ValidationError, values: Json) -> KiroError:
    problems = {}
    for detail in error.errors():
        key = str(detail["loc"][0])
        accepted = detail.get("ctx", {}).get("error") or accepted_values(key)
        # These two may hold secrets, so their values are not repeated.
        shown = "not valid" if key in ("env", "extraArgs") else repr(values[key])[:80]
        problems[key] = f"The setting {key} is {shown}; it accepts {accepted}"
    return config_error(". ".join(problems.values()), "Correct it in the agent's configuration.")
