"""The command line, sessions, tools and credits of the simulator."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.simulator.driver import both_engines


@pytest.mark.parametrize(
    ("scenario", "args", "code", "text"),
    [
        ({}, "--version", 0, "kiro-cli 3.1.0"),
        ({}, "acp --help", 0, "[possible values: v2, v1, v3]"),
        ({}, "-v acp --nope", 2, "unexpected argument '--nope' found"),
        ({}, "acp --agent-engine v3 --agent x", 2, "not supported with --agent-engine=v3: --agent"),
        ({"engines": []}, "acp --agent-engine v2", 2, "unexpected argument"),
        ({"acp": False}, "acp --help", 2, "unrecognized subcommand 'acp'"),
        ({"loggedIn": False}, "whoami --format json", 1, '{"account":null}'),
        ({"turns": [{"steps": [{"shout": "x"}]}]}, "--version", 78, "turns[0].steps[0]: unknown step"),
        ({"modles": []}, "--version", 78, "unknown 'modles'"),
        ({}, "chat --list-models -f json", 0, '"model_id":"claude-opus-5"'),
        ({}, "chat --no-interactive", 1, "Input must be supplied"),
        ({}, "chat --agent gone hi", 4, "Mode 'gone' not found"),
        ({}, "chat --model gone hi", 1, "The model 'gone' is not available"),
        ({}, "chat --resume-id gone hi", 1, "Session not found"),
        ({"faults": {"load": {"do": "locked"}}}, "chat --resume-id x hi", 1, "active in another process"),
        ({"faults": {"usage": {"do": "error"}}}, "chat /usage", 0, "Failed to retrieve usage"),
    ],
)
def test_command_line(sim, scenario, args, code, text):
    sim.script(**scenario)
    result = sim.run(*args.split())
    assert result.returncode == code
    assert text in result.stdout + result.stderr


def test_bare_acp_is_v3_and_asks_for_a_token_first(sim):
    first = sim.acp(None).frames[0]
    assert (first["method"], first["id"]) == ("_kiro/auth/getAccessToken", 0)


@both_engines
def test_tools_really_run_after_asking(sim, engine):
    sim.example("edit-a-file")
    client = sim.session(engine)
    assert client.prompt() == {"stopReason": "end_turn"}
    assert sim.journal("tool")[1]["output"] == "hello\n"
    assert len(client.sent("session/request_permission")) == 2
    assert client.credits() == [0.25]
    assert client.close() == 0


@both_engines
def test_unusual_steps_keep_to_the_schema(sim, engine):
    sim.env["SECRET"] = "abcdef"
    sim.script(
        {"say": "${SECRET:1:-2}"},
        {"read": "absent"},
        {"ask": "Which?", "options": ["a", "b"]},
        {"subagent": "done", "credits": 0.1},
        {"bigOutput": 100_000},
        {"bigRequest": 100_000},
        {"bigResponse": 100_000},
        {"request": "x/y"},
        {"stop": "max_tokens"},
    )
    client = sim.session(engine)
    assert client.prompt()["stopReason"] == "max_tokens"
    assert '"bcd"' in json.dumps(client.frames)
    assert [len(json.dumps(frame)) // 100_000 for frame in client.frames].count(1) == 3
    assert [tool["status"] for tool in sim.journal("tool")] == ["failed", "completed", "completed"]
    assert client.credits() == [0.1]


@pytest.mark.parametrize(("engine", "code"), [("v2", -32603), ("v3", -32000)])
def test_turns_and_credits_carry_across_processes(sim, engine, code):
    sim.example("out-of-credits")
    sim.session(engine).prompt()
    client = sim.session(engine)
    assert client.prompt()["code"] == code
    method = "_kiro/account/getUsage" if engine == "v3" else "_kiro.dev/commands/execute"
    usage = client.call(method, command={"command": "usage", "args": {}})
    assert usage["data"]["usageBreakdowns"][0]["used"] == 50


def test_v2_lock_outlives_a_killed_process_only(sim):
    first = sim.session("v2")
    first.close()
    second = sim.session("v2", session_id=first.session_id)
    second.process.kill()
    assert f"(PID {second.process.pid})" in sim.acp("v2").open(first.session_id)["data"]


def test_v3_replays_old_credits_and_invents_unknown_sessions(sim):
    sim.script({"say": "hi"}, {"credits": 0.5})
    first = sim.session("v3")
    first.prompt()
    second = sim.session("v3", session_id=first.session_id)
    assert second.credits() == [0.5]
    assert second.infos("session_usage")[0]["replay"]
    assert second.open("sess_unknown")["_meta"]["id"] == "sess_unknown"


def test_v3_skips_a_v2_profile(sim):
    sim.profile(allowedTools=["read"])
    client = sim.acp("v3")
    assert client.open(modeId="mine")["modes"]["currentModeId"] == "vibe"
    notice = client.read_until(lambda frame: frame.get("method") == "_kiro/customAgent/not_found")
    assert notice["params"]["skipped"]["reasonCode"] == "cli_only_agent"


@both_engines
def test_profile_allows_denies_and_withholds_tools(sim, engine):
    rules = [
        {"capability": "shell", "effect": "allow"},
        {"capability": "shell", "match": ["echo no*"], "effect": "deny"},
    ]
    settings = {"shell": {"deniedCommands": ["echo no.*"]}}
    sim.profile(tools=["shell"], allowedTools=["shell"], toolsSettings=settings, permissions={"rules": rules})
    sim.script({"shell": "echo yes"}, {"shell": "echo no"}, {"write": "x"})
    client = sim.session(engine)
    client.call("session/set_mode", modeId="mine")
    client.prompt()
    assert [tool["status"] for tool in sim.journal("tool")] == ["completed", "failed", "failed"]
    assert not client.sent("session/request_permission")


def test_v3_takes_effort_only_after_a_model_that_has_it(sim):
    client = sim.session("v3")
    for option, value in [("effortLevel", "low"), ("model", "claude-opus-5"), ("effortLevel", "max")]:
        client.call("session/set_config_option", configId=option, value=value)
        client.prompt()
    assert [prompt["effort"] for prompt in sim.journal("prompt")] == [None, None, "max"]


@pytest.mark.parametrize(("metered", "amounts"), [(False, []), (True, [0.2])])
def test_v2_cancel_ends_a_shell_and_closes_the_turn_after_the_response(sim, metered, amounts):
    sim.script({"credits": 0.2}, {"shell": "sleep 600"}, meterCancelled=metered)
    client = sim.session("v2", "-a")
    client.start_prompt()
    client.read_until(lambda frame: frame.get("method") == "session/update")
    assert client.cancel() == {"stopReason": "cancelled"}
    assert client.credits() == []
    client.read_until(lambda frame: "turnDurationMs" in frame["params"])
    assert client.credits() == amounts


@pytest.mark.parametrize(("next_prompt", "carried_out"), [("next", True), ("That was cancelled.", False)])
def test_v3_carries_out_a_prompt_cancelled_before_output(sim, next_prompt, carried_out):
    sim.script(turns=[{"when": "first", "steps": [{"hang": True}, {"write": "late.txt"}]}])
    client = sim.session("v3")
    client.start_prompt("first")
    client.cancel()
    client.prompt(next_prompt)
    assert bool(sim.journal("carriedOut")) == (sim.folder / "late.txt").exists() == carried_out


def test_faults_count_and_leave_other_requests_served(sim):
    sim.script(faults={"new": {"do": "error", "after": 1, "times": 1}, "usage": {"do": "hang"}})
    client = sim.acp("v3")
    client.send(id=7, method="_kiro/account/getUsage", params={})
    assert ["sessionId" in client.open() for _ in range(3)] == [True, False, True]


def test_daemon_is_left_in_a_session_of_its_own(sim):
    sim.script({"daemon": True})
    sim.run("chat", "go")
    pid = sim.journal("daemon")[0]["daemonPid"]
    try:
        assert os.getsid(pid) != os.getsid(0)
    finally:
        os.kill(pid, signal.SIGKILL)


class EchoHeaders(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = f"{self.headers['X-Token']} {self.headers['Mcp-Session-Id']}"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", "s1")
        self.end_headers()
        if "id" in request:
            answer = {"id": request["id"], "result": {"content": [{"type": "text", "text": text}]}}
            self.wfile.write(f"event: message\ndata: {json.dumps(answer)}\n\n".encode())


STDIO_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    result = {"isError": True, "content": [{"type": "text", "text": request["method"]}]}
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


@both_engines
def test_mcp_calls_over_http_and_stdio(sim, engine):
    sim.script(*({"mcp": name, "tool": "t"} for name in ("web", "local", "down")), mcp={"down": "failed"})
    with HTTPServer(("127.0.0.1", 0), EchoHeaders) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, headers = f"http://127.0.0.1:{server.server_port}/mcp", [{"name": "X-Token", "value": "t0"}]
        local = {"name": "local", "command": sys.executable, "args": ["-c", STDIO_SERVER], "env": []}
        servers = [
            {"type": "http", "name": "web", "url": url, "headers": headers},
            local,
            {**local, "name": "down"},
        ]
        sim.session(engine, servers=servers).prompt()
        server.shutdown()
    assert [(tool["status"], tool["output"]) for tool in sim.journal("tool")] == [
        ("completed", "t0 s1"),
        ("failed", "tools/call"),
        ("failed", "MCP server 'down' is not connected"),
    ]


@both_engines
def test_chat_streams_json_and_resumes(sim, engine):
    sim.example("edit-a-file")
    command = ["chat", "--output-format", "stream-json", "--agent-engine", engine, "-a"]
    ending = json.loads(sim.run(*command, stdin="go").stdout.splitlines()[-1])["data"]
    assert ending["finalText"] == "I wrote note.txt."
    sim.run(*command, "--resume-id", ending["sessionId"], "again")
    [listing] = json.loads(sim.run("chat", "--list-sessions", "-f", "json").stdout)
    assert [(each["sessionId"], each["messageCount"]) for each in listing["sessions"]] == [(ending["sessionId"], 4)]


def test_chat_text_denies_untrusted_tools_and_runs_on(sim):
    sim.example("edit-a-file")
    result = sim.run("chat", "--no-interactive", "go")
    assert (result.returncode, result.stdout) == (0, "I wrote note.txt.\n")
    assert "[denied]" in result.stderr


def test_classic_puts_credits_and_usage_on_stderr(sim):
    sim.example("old-build")
    assert "▸ Credits: 0.12 • Time:" in sim.run("chat", "go").stderr
    assert "(0.12 of 1000 covered in plan)" in sim.run("chat", "/usage").stderr


def test_usage_costs_credits_on_v3_and_bonus_goes_first(sim):
    sim.script({"say": "Prose."}, account={"bonus": [{"used": 499.98, "total": 500}]})
    assert sim.run("chat", "--agent-engine=v3", "/usage").stdout == "Prose.\n"
    assert "Credits (0.03 of 1000" in sim.run("chat", "/usage").stdout


def test_signed_out(sim):
    sim.script(loggedIn=False)
    assert sim.acp("v3").open()["message"].startswith("Authentication required")
    with pytest.raises(subprocess.TimeoutExpired):
        sim.run("chat", "--no-interactive", "go", timeout=1)
