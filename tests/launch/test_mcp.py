import sys

import pytest

from tests.rig import ROUTES

NOTES_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("notes", log_level=None)
server.add_tool(lambda: "buy milk", name="recall")
server.run()
"""
BUILT_IN = [
    {"name": "Paperclip projects", "url": "http://127.0.0.1:9/a", "connectionId": "paperclip-project-tools"},
    {"name": "Paperclip connections", "url": "http://127.0.0.1:9/b", "connectionId": "paperclip-runtime-tools"},
]


def servers(*names, **more):
    return {"mcpServers": {name: {"command": f"{name}-mcp", **more} for name in names}}


def mcp_json(rig, root, content):
    return rig.write(root / "settings" / "mcp.json", content)


def test_a_stdio_server_from_the_profile_answers(rig, route):
    rig.bundle_profile(
        {"tools": ["*"], "mcpServers": {"notes": {"command": sys.executable, "args": ["-c", NOTES_SERVER]}}}
    )
    rig.script({"mcp": "notes", "tool": "recall", "arguments": {}})
    assert "1| buy milk" in rig.run(route).ok().log


def test_on_a_clash_the_earlier_source_wins_with_a_warning(rig, route):
    rig.bundle_profile({"tools": ["*"], "includeMcpJson": True} | servers("a", args=["profile"]))
    mcp_json(rig, rig.workspace / ".kiro", servers("a", "b", args=["workspace"]))
    mcp_json(rig, rig.kiro_home, servers("b", "c", args=["global"]))
    runtime = [{"name": name, "url": "http://127.0.0.1:9/mcp"} for name in ("C", "My Tools / v2", "builtin")]

    run = rig.run(route, runtimeMcp=runtime).ok()

    seen = rig.prompts[0]["mcpServers"]
    assert {name: server.get("args") for name, server in seen.items()} == {
        "a": ["profile"],
        "b": ["workspace"],
        "c": ["global"],
        "my_tools_v2": None,
        "mcp_builtin": None,
    }
    assert len(run.warnings) == 3
    assert {f"@{name}" for name in seen} <= set(rig.prompts[0]["profile"]["tools"])


def test_mcp_json_counts_only_when_the_profile_includes_it(rig):
    mcp_json(rig, rig.kiro_home, "not even JSON")
    rig.run().ok()
    rig.bundle_profile({"tools": ["*"], "useLegacyMcpJson": True})
    assert "mcp.json is not valid JSON at line 1" in rig.run().result.error_message


@pytest.mark.parametrize(
    ("tools", "written"),
    [([], []), (["read"], ["read", "@notes"]), (["@notes/recall"], ["@notes/recall"])],
)
def test_a_server_is_added_to_the_tools_unless_they_say_otherwise(rig, engine, tools, written):
    rig.bundle_profile({"tools": tools, "mcpServers": servers("notes")["mcpServers"] | {"off": {"disabled": True}}})
    rig.run(engine).ok()
    assert rig.prompts[0]["profile"]["tools"] == written


def test_auto_approve_in_mcp_json_does_not_outrank_a_strict_mode(rig, route):
    rig.bundle_profile({"tools": ["*"], "includeMcpJson": True})
    mcp_json(rig, rig.kiro_home, servers("notes", autoApprove=["*"]))
    rig.run(route | {"permissionMode": "deny-all"}).ok()
    assert rig.prompts[0]["mcpServers"] == servers("notes")["mcpServers"]


def test_an_unset_variable_is_a_warning(rig):
    rig.bundle_profile({"tools": ["*"]} | servers("notes", env={"A": "${GIVEN}", "B": "${MISSING}"}))
    [warning] = rig.run({"env": {"GIVEN": "1"}}).ok().warnings
    assert "${MISSING}" in warning


def test_the_prompt_waits_for_a_server_that_is_connecting(rig, engine):
    rig.bundle_profile(
        {"tools": ["*"], "mcpServers": {"notes": {"command": sys.executable, "args": ["-c", NOTES_SERVER]}}}
    )
    rig.script({"mcp": "notes", "tool": "recall", "arguments": {}}, mcp={"notes": 2.5})
    assert "buy milk" in rig.run(engine | {"requireMcpStartup": True}).ok().log


@pytest.mark.parametrize(
    ("name", "status"), [("v2", "failed"), ("v3", "failed"), ("v3", "oauth"), ("v3", "connecting")]
)
def test_a_server_that_does_not_start_is_one_warning_or_a_failure_if_required(rig, name, status):
    rig.bundle_profile({"tools": ["*"]} | servers("notes"))
    rig.script(mcp={"notes": status})
    config = ROUTES[name] | {"startupTimeoutSec": 12}

    [warning] = rig.run(config).ok().warnings
    result = rig.run(config | {"requireMcpStartup": True}).result

    assert "notes" in warning
    assert ("OAuth" in warning) == (status == "oauth")
    assert (result.error_code, len(rig.prompts)) == ("kiro_mcp_startup", 1)


def test_the_cli_lane_has_kiro_enforce_the_start(rig):
    rig.bundle_profile({"tools": ["*"], "requireMcpStartup": True} | servers("notes"))
    rig.script(mcp={"notes": "failed"})
    run = rig.run(ROUTES["cli"])
    assert (run.result.error_code, run.credits) == ("kiro_mcp_startup", 0)


def test_paperclips_own_two_servers_do_not_satisfy_the_requirement(rig, route):
    config = route | {"requireMcpStartup": "true"}
    assert rig.run(config, runtimeMcp=BUILT_IN).result.error_code == "kiro_mcp_startup"
    assert not rig.launches("acp") + rig.launches("chat")
    rig.run(config, runtimeMcp=[*BUILT_IN, {"name": "GitHub", "url": "http://127.0.0.1:9/c"}]).ok()


def test_a_connection_is_lost_neither_to_a_disabled_server_nor_to_a_like_name(rig, route):
    rig.bundle_profile({"tools": ["*"]} | servers("github", disabled=True))
    runtime = [{"name": name, "url": f"http://127.0.0.1:9/{n}"} for n, name in enumerate(["GitHub", "売上", "顧客"])]
    rig.run(route, runtimeMcp=runtime).ok()
    assert [server["url"] for server in rig.prompts[0]["mcpServers"].values()] == [s["url"] for s in runtime]


def test_a_tool_picked_from_a_server_is_approved_under_approve_all(rig, route):
    notes = {"command": sys.executable, "args": ["-c", NOTES_SERVER]}
    rig.bundle_profile({"tools": ["@notes/recall"], "mcpServers": {"notes": notes}})
    rig.script({"mcp": "notes", "tool": "recall", "arguments": {}})
    assert "buy milk" in rig.run(route | {"trustTools": "read"}).ok().log
