"""Kiro's flags and help, with the errors of its argument parser (clap)."""

from collections.abc import Iterator
from typing import NamedTuple

from .errors import UsageError
from .scenario import Scenario


class Flag(NamedTuple):
    name: str
    about: str
    value: str = ""
    short: str = ""
    choices: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.name} <{self.value}>" if self.value else self.name


class Command(NamedTuple):
    name: str
    flags: dict[str, str]
    words: list[str]

    def has(self, flag: str) -> bool:
        return flag in self.flags

    def get(self, flag: str) -> str | None:
        return self.flags.get(flag)


ABOUT = {
    "": "A simulated Kiro CLI",
    "acp": "Start Agent Client Protocol (ACP) agent",
    "chat": "AI assistant in your terminal",
    "whoami": "Print info about the current login session",
}
COMMON = [
    Flag("--verbose", "Increase logging verbosity", short="-v"),
    Flag("--help", "Print help", short="-h"),
]
VERSION = Flag("--version", "Print version", short="-V")
FORMAT = Flag("--format", "Output format", "FORMAT", "-f", ("plain", "json", "json-pretty"))
AUTH_METHOD = Flag("--auth-method", "Authentication owner for the v3 engine", "METHOD", "", ("cli", "client"))
OUTPUT_FORMAT = Flag("--output-format", "Format of a headless run", "FORMAT", "", ("text", "stream-json"))
SESSION_FLAGS = [
    Flag("--agent", "Name of the agent to use when starting the first session", "AGENT"),
    Flag("--model", "Model ID to use when starting the first session", "MODEL"),
    Flag("--effort", "Initial effort level (e.g. low, medium, high, xhigh, max)", "EFFORT"),
    Flag("--trust-all-tools", "Auto-approve all tool permission requests", short="-a"),
    Flag("--trust-tools", "Trust only this set of tools", "TOOL_NAMES"),
]
CHAT_FLAGS = [
    Flag("--no-interactive", "Run without expecting user input"),
    Flag("--resume-id", "Resume the conversation with this id", "SESSION_ID"),
    Flag("--require-mcp-startup", "Exit with code 3 if an MCP server fails to start"),
    Flag("--list-models", "List available models"),
    Flag("--list-sessions", "List the saved sessions of this directory"),
    FORMAT,
]


def parse(argv: list[str], scenario: Scenario) -> Command:
    position = next((index for index, word in enumerate(argv) if not word.startswith("-")), len(argv))
    top = _parse_words("", iter(argv[:position]), scenario)
    if position == len(argv) or top.has("--version") or top.has("--help"):
        return top
    name = argv[position]
    if name not in ABOUT or (name == "acp" and not scenario.acp):
        raise UsageError(f"unrecognized subcommand '{name}'\n\n{_usage('', scenario)}")
    return _parse_words(name, iter(argv[position + 1 :]), scenario)


def help_text(name: str, scenario: Scenario) -> str:
    lines = [ABOUT[name], "", _usage(name, scenario), ""]
    if not name:  # acp is hidden here
        lines += ["Commands:", *(f"  {each:8}{ABOUT[each]}" for each in ("chat", "whoami")), ""]
    lines.append("Options:")
    for flag in _flags(name, scenario):
        lines += [f"  {flag.short + ',' if flag.short else '':4}{flag.label}", f"          {flag.about}", ""]
        if flag.choices:
            lines += [f"          [possible values: {', '.join(flag.choices)}]", ""]
    return "\n".join(lines)


def _flags(name: str, scenario: Scenario) -> list[Flag]:
    if name not in ("acp", "chat"):
        return [FORMAT if name else VERSION, *COMMON]
    flags = [*SESSION_FLAGS, *(CHAT_FLAGS if name == "chat" else [])]
    if scenario.engines:
        engines = tuple(each for each in ("v2", "v1", "v3") if each in (*scenario.engines, "v1"))
        flags.append(Flag("--agent-engine", "Agent engine to use", "ENGINE", choices=engines))
    if name == "acp" and "v3" in scenario.engines:
        flags.append(AUTH_METHOD)
    if name == "chat" and scenario.engines and scenario.stream_json:
        flags.append(OUTPUT_FORMAT)
    return flags + COMMON


def _parse_words(name: str, words: Iterator[str], scenario: Scenario) -> Command:
    known = {spelling: flag for flag in _flags(name, scenario) for spelling in (flag.name, flag.short)}
    command = Command(name, {}, [])
    for word in words:
        spelling = "-v" if word.rstrip("v") == "-" else word.partition("=")[0]
        if word == "--":
            command.words.extend(words)
        elif word == "-" or not word.startswith("-"):
            command.words.append(word)
        elif flag := known.get(spelling):
            if command.has(flag.name) and flag.name != "--verbose":
                raise UsageError(f"the argument '{flag.label}' cannot be used multiple times")
            command.flags[flag.name] = _value(flag, word, words) if flag.value else ""
        else:
            tip = f"  tip: to pass '{spelling}' as a value, use '-- {spelling}'"
            raise UsageError(f"unexpected argument '{spelling}' found\n\n{tip}\n\n{_usage(name, scenario)}")
    if surplus := command.words[1 if name == "chat" else 0 :]:
        raise UsageError(f"unexpected argument '{surplus[0]}' found\n\n{_usage(name, scenario)}")
    return command


def _value(flag: Flag, word: str, words: Iterator[str]) -> str:
    _, attached, value = word.partition("=")
    if not attached and (value := next(words, "-")).startswith("-"):
        raise UsageError(f"a value is required for '{flag.label}' but none was supplied")
    if flag.choices and value not in flag.choices:
        choices = ", ".join(flag.choices)
        raise UsageError(f"invalid value '{value}' for '{flag.label}'\n  [possible values: {choices}]")
    return value


def _usage(name: str, scenario: Scenario) -> str:
    if not name:
        return "Usage: kiro-cli [OPTIONS] [COMMAND]"
    program = "kiro-cli" if scenario.at_least(3) else "kiro-cli-chat"
    return f"Usage: {program} {name} [OPTIONS]{' [INPUT]' if name == 'chat' else ''}"
