"""The shell commands that the adapter itself allows and denies, when Kiro asks."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from ..contract.config import Engine
from ..contract.config_form import named
from ..contract.errors import profile_error
from ..contract.events import Warn
from ..contract.loose import Json, list_at
from .names import includes, listing, v2_name
from .patterns import MOST_GLOBS, covering_globs
from .settings import entries, is_default_denial, meaning_of, tool_settings
from .source import Source
from .trust import Trust

OPERATORS = ";&|<>`$()"
MOST_PATTERN_CHARS = 16_000
_GLOB_BUDGET = 100_000
# One command with its arguments: in quotes an operator is text, except for what double quotes substitute.
_SIMPLE = rf"""\A(?:[^{OPERATORS}\\'"\p{{C}}]|'(?:[^'\\\p{{C}}]|\\[^'\\\p{{C}}])*'|"[^"`$\\\p{{C}}]*")*\z"""
_ENDS_A_PART = re.compile(r"[;&|<>`\n]|\$\(")


@dataclass(frozen=True)
class CommandRules:
    """Regular expressions, in v2's dialect."""

    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    """The profile's denials that v3 cannot match, and so is made to ask about."""
    allows_the_rest: bool = False
    """The shell is trusted, and Kiro asks only for the sake of `denied`."""
    denied_by_rule: tuple[str, ...] = ()
    """The other denials. v3 has rules for them, which miss what it cannot parse or what spans an operator."""

    def allows(self, command: str) -> bool:
        if self.allows_the_rest:
            return True
        return bool(self.allowed) and is_simple(command) and _matches(_any_whole(self.allowed), command.strip())

    def denies(self, command: str) -> bool:
        if command and self.denied_by_rule and _matches(_any_anchored(self.denied_by_rule), command.strip()):
            return True
        if not self.denied:
            return False
        # Like Kiro, deny everything if a pattern is invalid.
        pattern = _any_anchored(self.denied)
        return not command or _compiled(pattern) is None or _matches(pattern, command.strip())


def is_simple(command: str) -> bool:
    """Not chained, substituted or redirected."""
    return _matches(_SIMPLE, command)


def command_rules(source: Source, trust: Trust, engine: Engine, warn: Warn) -> CommandRules:
    shell = shell_settings(source.fields).values()
    written = [entry for settings in shell for entry in list_at(settings, "allowedCommands") if isinstance(entry, str)]
    denials = denied_commands(source.fields)
    size = sum(len(pattern) + 1 for pattern in [*written, *denials, *trust.commands])
    if size > MOST_PATTERN_CHARS and (engine == "v3" or not trust.covers("execute_bash")):
        raise profile_error(
            f"The allowed and denied commands of {source.origin} and of {named('allowedCommands')} "
            f"have more than {MOST_PATTERN_CHARS:,} characters",
            "Shorten them.",
        )
    most = globs_each(denials)
    denied = tuple(pattern for pattern in denials if engine == "v3" and denial_globs(pattern, most)[1])
    if denied and _compiled(_any_anchored(denied)) is None:
        warn(f"Every shell command is denied: {source.origin} has an invalid pattern among {listing(denied)}.")
    by_rule = tuple(sorted(set(denials).difference(denied))) if engine == "v3" else ()
    if not trust.covers("execute_bash"):
        return CommandRules(_allowed(source, written, trust, warn), denied, denied_by_rule=by_rule)
    asks_by_itself = any(rule["effect"] == "ask" for rule in list_at(source.fields, "permissions", "rules"))
    return CommandRules((), denied, allows_the_rest=bool(denied) and not asks_by_itself, denied_by_rule=by_rule)


def shell_settings(fields: Json) -> dict[str, Json]:
    return {tool: settings for tool, settings in tool_settings(fields).items() if v2_name(tool) == "execute_bash"}


def denied_commands(fields: Json) -> list[str]:
    settings = (setting for shell in shell_settings(fields).values() for setting in shell.items())
    return [str(entry) for key, value in settings if meaning_of(key) == "deniedcommands" for entry in entries(value)]


def denies_other_commands(fields: Json) -> bool:
    """Whether the profile denies every command but those of its allowedCommands."""
    return any(is_default_denial(*setting) for shell in shell_settings(fields).values() for setting in shell.items())


def globs_each(patterns: Iterable[object]) -> int:
    """How many globs a pattern may become. A long list gets coarser globs, not a longer wait."""
    return max(1, min(MOST_GLOBS, _GLOB_BUDGET // (1 + sum(len(str(pattern)) for pattern in patterns))))


def denial_globs(pattern: str, most: int) -> tuple[list[str], list[str]]:
    """The globs that v3 can deny by, and those of the commands that need a closer look.

    v3 matches each part of a compound command alone, without its redirections. So a glob that spans
    two parts never matches, and all that is known is how the first part begins.
    """
    if pattern.strip("^$") in (".*", ".+"):
        return ["*"], []
    try:
        globs = covering_globs(pattern, most)
    except ValueError:
        return [], ["*"]
    sure = [glob for glob in globs if glob.strip("* \t")]
    doubtful = [glob for glob in globs if _ENDS_A_PART.search(glob) or (glob and not glob.strip("* \t"))]
    return sure, [beginning_of(glob) for glob in doubtful]


def beginning_of(glob: str) -> str:
    """A glob for the first part of any command that this one matches."""
    return re.split(rf"[*\n{OPERATORS}]", glob)[0].strip() + "*"


def _allowed(source: Source, written: Sequence[str], trust: Trust, warn: Warn) -> tuple[str, ...]:
    names = [" ".join(re.sub(r"\.?\*$", "", command).split()) for command in trust.commands]
    if unfit := [command for command, name in zip(trust.commands, names, strict=True) if not _is_name(name)]:
        warn(f"In {named('allowedCommands')}, {listing(unfit)} is dropped: it is not one plain command.")
    if names and denies_other_commands(source.fields):
        warn(f"{named('allowedCommands')} is dropped: {source.origin} denies all commands but its own allowed ones.")
        names = []
    most = globs_each(written)
    kept = dict.fromkeys(pattern for pattern in written if _names_a_program(pattern, most))
    if _compiled(_any_whole(kept)) is None:
        kept = {}
    if lost := [pattern for pattern in written if pattern not in kept]:
        warn(
            f"In the allowedCommands of {source.origin}, {listing(lost)} is dropped: under {trust.mode}, "
            "a pattern must be valid and begin with a program's name."
        )
    allowed = (*(re.sub(r"[\\.+*?()|[\]{}^$]", r"\\\g<0>", name) + "( .*)?" for name in names if _is_name(name)), *kept)
    if allowed and not includes(source.fields.get("tools", ["@builtin"]), "execute_bash"):
        warn(f"No allowed command can run: the tools of {source.origin} lack the shell.")
        return ()
    return allowed


def _is_name(command: str) -> bool:
    return bool(command) and is_simple(command)


def _names_a_program(pattern: str, most: int) -> bool:
    try:
        # In a group, as it is matched.
        return all(glob[:1] not in ("", "*") for glob in covering_globs(f"(?:{pattern})", most))
    except ValueError:
        return False


def _any_whole(patterns: Iterable[str]) -> str:
    return "|".join(rf"\A(?:{pattern})\z" for pattern in patterns)


def _any_anchored(patterns: Iterable[str]) -> str:
    """As Kiro anchors them, with no group, which matches more."""
    return "|".join(rf"(?s:\A{pattern}\z)" for pattern in patterns)


def _matches(pattern: str, text: str) -> bool:
    matches = _compiled(pattern)
    return matches is not None and matches(text.encode(errors="replace").decode())


@lru_cache(maxsize=32)
def _compiled(pattern: str) -> Callable[[str], bool] | None:
    """By pydantic's engine, which is the one that Kiro uses and never backtracks. None if it is invalid."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except (SchemaError, UnicodeError):
        return None
