"""A Kiro that has lost its v2 engine, with a profile that uses all that a profile can."""

import json
import sys

import pytest

from tests.e2e.company import FINISH

pytestmark = pytest.mark.e2e

GUARD = 'grep -q "sudo" && { echo "No sudo here." >&2; exit 2; } || exit 0'
SKILL = "---\nname: haiku\ndescription: Writes haiku.\n---\n\nFive, seven, five.\n"
ALMANAC = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("almanac")

@server.tool()
def tide() -> str:
    return "High water at noon."

server.run()
"""
WORK = (
    {"skill": "haiku"},
    {"mcp": "almanac", "tool": "tide", "arguments": {}},
    {"shell": "echo sudo > hooked.txt"},
    {"shell": "touch denied.txt"},
    {"shell": "echo done >> allowed.txt"},
)


def test_a_task_is_finished_and_resumed_under_a_hook_a_skill_a_deny_rule_and_an_mcp_server(company, server):
    agent = company.hire()
    kiro = agent.kiro
    kiro.script(*WORK, *FINISH, engines=["v3"])
    profile = {
        "tools": ["*"],
        "hooks": {"preToolUse": [{"matcher": "execute_bash", "command": GUARD}]},
        "resources": [f"skill://{kiro.write(kiro.folder / 'skills/haiku/SKILL.md', SKILL)}"],
        "toolsSettings": {"shell": {"deniedCommands": ["touch .*"]}},
        "mcpServers": {"almanac": {"command": sys.executable, "args": ["-c", ALMANAC]}},
    }
    stored = {"path": "kiro-agent.json", "content": json.dumps(profile)}
    server.call("PUT", f"{agent.path}/instructions-bundle/file", stored)

    task = agent.assign()
    agent.succeeded(1)
    agent.comment(task, "Once more.")
    agent.succeeded(2)

    first, second = kiro.prompts
    assert (first["engine"], second["sessionId"]) == ("v3", first["sessionId"])
    assert agent.status_of(task) == "done"
    outputs = "".join(tool["output"] for tool in kiro.journal("tool"))
    assert [outputs.count(text) for text in ("Five, seven, five.", "High water at noon.", "No sudo here.")] == [2, 2, 2]
    assert [path.name for path in kiro.workspace.glob("*.txt")] == ["allowed.txt"]
    assert (kiro.workspace / "allowed.txt").read_text() == "done\ndone\n"
    assert not kiro.survivors()
