"""`doctor` and Run test, against a stand-in for the server. tests/e2e/test_doctor.py has the real one."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from paperclip_kiro import AgentContext, __version__
from paperclip_kiro.paperclip.server_checks import check_server, run_test
from tests.rig import adapter

ADA = {"id": "a1", "name": "Ada", "companyId": "c1", "adapterType": "kiro_acp", "status": "idle", "adapterConfig": {}}
BUDGET = {"scopeType": "agent", "scopeId": "a1", "scopeName": "Ada", "amount": 500, "hardStopEnabled": True}
ADAPTERS, AGENTS, BUDGETS = "adapters", "companies/c1/agents", "companies/c1/budgets/overview"
SCHEMA, SELF_TEST = "adapters/kiro_acp/config-schema", "companies/c1/adapters/kiro_acp/test-environment"


@pytest.fixture
def server(rig):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = server.answers[self.path.removeprefix("/api/")]
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"error": "No"} if isinstance(answer, int) else answer).encode())

        do_GET = do_POST = answer  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.answers = {
            ADAPTERS: [{"type": "kiro_acp", "version": __version__}],
            SCHEMA: {"fields": []},
            "companies": [{"id": "c1", "name": "Acme"}],
            AGENTS: [ADA],
            BUDGETS: {"policies": []},
            SELF_TEST: {"checks": [{"code": "kiro_login", "level": "info", "message": "Signed in."}]},
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def problems(checks):
    return [(check.code, check.level) for check in checks if check.level != "info"]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({}, None),
        ({ADAPTERS: 401}, ("server", "error")),
        ({ADAPTERS: []}, ("adapter", "error")),
        ({ADAPTERS: [{"type": "kiro_acp", "version": "0.0.9"}]}, ("adapter", "error")),
        ({ADAPTERS: [{"type": "kiro_acp"}]}, ("adapter", "error")),
        ({ADAPTERS: [{"type": "kiro_acp", "version": "99.0.0"}]}, ("adapter", "warn")),
        ({SCHEMA: 500}, ("adapter", "error")),
        ({AGENTS: []}, ("agent", "error")),
        ({AGENTS: [ADA, ADA | {"id": "a2"}]}, ("agent", "error")),
        ({AGENTS: [ADA | {"status": "paused"}]}, ("agent", "warn")),
        ({SELF_TEST: {"checks": [{"code": "kiro_limits", "level": "error", "message": "Over."}]}}, ("limits", "error")),
        ({SELF_TEST: []}, ("server", "error")),
        ({BUDGETS: {"policies": [BUDGET]}}, ("budget", "warn")),
        ({BUDGETS: {"policies": [BUDGET | {"scopeType": "company", "scopeId": "c1"}]}}, ("budget", "warn")),
        ({BUDGETS: {"policies": [BUDGET | {"scopeId": "a2"}, BUDGET | {"amount": 0}]}}, None),
        ({BUDGETS: {"policies": [BUDGET]}, AGENTS: [ADA | {"adapterConfig": {"creditPriceUsd": "0.02"}}]}, None),
        (
            {
                BUDGETS: {"policies": [BUDGET | {"status": "hard_stop"}]},
                AGENTS: [ADA | {"adapterConfig": {"creditPriceUsd": 0.02}}],
            },
            ("budget", "error"),
        ),
    ],
)
def test_each_problem_of_the_server_has_its_own_check(server, answers, expected):
    server.answers |= answers
    assert problems(check_server(server.url, "ada")) == ([(f"kiro_{expected[0]}", expected[1])] if expected else [])


def test_doctor_fails_once_paperclip_has_stopped(rig, server):
    arguments = ("doctor", "--url", server.url, "--config", rig.config_file())
    assert rig.cli(*arguments).returncode == 0
    server.shutdown()
    server.server_close()
    done = rig.cli(*arguments, "--json")
    assert (done.returncode, json.loads(done.stdout)["checks"][0]["code"]) == (1, "kiro_server")


def test_doctor_says_so_when_it_knows_of_no_paperclip(rig):
    report = json.loads(rig.cli("doctor", "--config", rig.config_file(), "--json").stdout)
    assert "Paperclip was not checked" in report["checks"][0]["message"]


@pytest.mark.parametrize(
    ("answer", "said"),
    [({"policies": [BUDGET]}, "can never fire"), (401, "were not checked")],
)
def test_run_test_checks_the_budgets_or_says_that_it_could_not(rig, server, monkeypatch, answer, said):
    monkeypatch.setenv("PAPERCLIP_LOCAL_API_URL", server.url)
    server.answers[BUDGETS] = answer
    config = rig.config | {"instructionsRootPath": str(rig.folder / "companies/c1/agents/a1/instructions")}
    report = asyncio.run(run_test(adapter, AgentContext(config=config), "c1"))
    assert said in report.checks[-1].message
