"""Runs the hooks of a profile, and on v3 those of the workspace and the Kiro home."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..catalogue import TOOLS, Action
from ..session import Session
from ..stdio import Json
from ..world import read_object

EXIT_BLOCK = 2
DEFAULT_SECONDS = 60
V3_EVENTS = {
    "agentSpawn": "SessionStart",
    "userPromptSubmit": "UserPromptSubmit",
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "stop": "Stop",
}


class Hook(NamedTuple):
    trigger: str
    command: str
    matcher: str | None
    seconds: float


def fire(session: Session, trigger: str, action: Action | None = None, **payload: object) -> str | None:
    """Run the hooks of this trigger. Return what the model is told if one of them objects."""
    if not session.runs_hooks or "hooks" in session.world.scenario.ignore:
        return None
    event = V3_EVENTS[trigger] if session.engine == "v3" else trigger
    name = _tool_name(action, session.engine) if action else None
    given = {"hook_event_name": event, "cwd": session.cwd, "session_id": session.id, **payload}
    for hook in _hooks_of(session):
        if hook.trigger in (trigger, event) and (action is None or _matches(hook.matcher, action, session)):
            objection = _run(hook, session, given | ({"tool_name": name} if name else {}))
            if objection is not None:
                return f'Tool "{name}" was intercepted by {event} hooks before execution. {objection}'
    return None


def _hooks_of(session: Session) -> list[Hook]:
    own = session.agent.setting("hooks") or []
    if isinstance(own, dict):
        hooks = [_from_v2(trigger, entry) for trigger, entries in own.items() for entry in entries]
    else:
        hooks = [_from_v3(entry) for entry in own]
    if session.engine == "v3":
        folders = (Path(session.world.home, "hooks"), Path(session.cwd, ".kiro", "hooks"))
        files = [path for folder in folders for path in sorted(folder.glob("*.json"))]
        hooks += [_from_v3(entry) for path in files for entry in read_object(path).get("hooks", [])]
    return [hook for hook in hooks if hook.command]


def _from_v2(trigger: str, entry: Json) -> Hook:
    seconds = entry.get("timeout_ms", DEFAULT_SECONDS * 1000) / 1000
    return Hook(trigger, entry.get("command", ""), entry.get("matcher"), seconds)


def _from_v3(entry: Json) -> Hook:
    command = entry.get("action", {}).get("command", "")
    return Hook(entry.get("trigger", ""), command, entry.get("matcher"), entry.get("timeout", DEFAULT_SECONDS))


def _tool_name(action: Action, engine: str) -> str:
    if action.is_mcp and engine == "v3":
        return "mcp_" + action.resource.replace("/", "_")
    return action.id_on(engine)


def _matches(matcher: str | None, action: Action, session: Session) -> bool:
    if matcher in (None, "", "*"):
        return True
    if session.engine != "v3" or action.is_mcp:
        if action.is_among([matcher], session.engine):
            return True
    elif matcher == TOOLS[action.tool].tag and session.world.scenario.at_least(2, 28):
        return True
    try:
        return session.engine == "v3" and bool(re.search(str(matcher), _tool_name(action, "v3")))
    except re.error:
        return False


def _run(hook: Hook, session: Session, payload: Json) -> str | None:
    try:
        done = subprocess.run(
            ["sh", "-c", hook.command],
            input=json.dumps(payload),
            cwd=session.cwd,
            env={**os.environ, "KIRO_SESSION_ID": session.id},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=hook.seconds,
        )
    except subprocess.TimeoutExpired:
        session.world.state.journal("hook", trigger=hook.trigger, command=hook.command, input=payload, exit=None)
        return None
    session.world.state.journal("hook", trigger=hook.trigger, command=hook.command, input=payload, exit=done.returncode)
    needs_a_reason = session.engine == "v3" and not session.world.scenario.at_least(3, 1)
    blocks = done.returncode == EXIT_BLOCK and (done.stderr or not needs_a_reason)
    return done.stderr if blocks else None
