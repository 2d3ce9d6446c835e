"""Answer Kiro's requests to use a tool."""

import re
from dataclasses import dataclass

from ...contract.config import PermissionMode
from ...contract.config_form import named
from ...contract.loose import Json, list_at, object_at, text_at
from ...profiles.commands import CommandRules
from ..tool_calls import ToolCall

CANCELLED: Json = {"outcome": "cancelled"}
_NO_RULES = CommandRules()


@dataclass(frozen=True)
class Decision:
    outcome: Json
    objection: str | None = None
    left_open: bool = False
    """The mode neither approves nor denies it, so a person would have had to."""


def decide(
    mode: PermissionMode, request: object, call: ToolCall | None, commands: CommandRules = _NO_RULES
) -> Decision:
    title = text_at(request, "toolCall", "title") or (call and call.title) or "a tool"
    if _is_question(request, call):
        # Its options are answers, all of the kind allow_once. To approve would be to pick one at random.
        return Decision(CANCELLED, f"The agent asked a question, which cannot be answered during a turn: {title}")
    rejection = _option(request, "reject_once") or CANCELLED
    command = _shell_command(request, call)
    if command is not None and commands.denies(command):
        return Decision(rejection, f"Denied by the profile's deniedCommands: {title}")
    approves = (
        mode == "approve-all"
        or (mode == "approve-reads" and _only_reads(request, call))
        or (command is not None and commands.allows(command))
    )
    if approves and (allow := _option(request, "allow_once")):
        return Decision(allow)
    reason = "Kiro offered no one-time approval" if approves else f"{named('permissionMode')} is {mode}"
    if command is not None and commands.allowed and not approves:
        reason += f", and {named('allowedCommands')} lets through only its own, with no chain or redirection"
    return Decision(rejection, f"Denied, because {reason}: {title}", left_open=mode != "deny-all")


def _option(request: object, kind: str) -> Json | None:
    """Never a lasting choice, which Kiro may save as a rule."""
    ids = (text_at(option, "optionId") for option in list_at(request, "options") if text_at(option, "kind") == kind)
    return next(({"outcome": "selected", "optionId": option_id} for option_id in ids if option_id), None)


def _is_question(request: object, call: ToolCall | None) -> bool:
    tool_ids = (call and call.tool_id, text_at(request, "_meta", "kiro", "toolId"))
    option_ids = (text_at(option, "optionId") for option in list_at(request, "options"))
    return "user_input" in tool_ids or any(re.search(r"-option-\d+$", option_id) for option_id in option_ids)


def _only_reads(request: object, call: ToolCall | None) -> bool:
    # An MCP tool's kind comes from its server's own hint, which proves nothing.
    if call and call.is_mcp:
        return False
    kind = (call and call.kind) or text_at(request, "toolCall", "kind")
    consent = object_at(request, "_meta", "kiro", "consent")
    capability = consent.get("capability", "fs_read")
    return capability == "skill" or (kind in ("read", "search") and capability == "fs_read")


def _shell_command(request: object, call: ToolCall | None) -> str | None:
    """The whole command, or "" if Kiro does not give it. None for any other tool. A title proves nothing."""
    meta = object_at(request, "_meta", "kiro")
    if capability := text_at(meta, "consent", "capability"):
        is_shell = capability == "shell"
    else:
        is_shell = call is not None and call.kind == "execute" and not call.is_mcp
    return text_at(meta, "command") or text_at(call and call.arguments, "command") if is_shell else None
