"""One tiny turn on each engine of a real Kiro. It spends a few hundredths of a credit: `make live`."""

import asyncio

import pytest

from paperclip_kiro import Agent, AgentContext, ExecutionContext, Host

pytestmark = pytest.mark.live


@pytest.mark.parametrize("engine_name", ["v2", "v3"])
def test_kiro_answers_and_meters(engine_name, tmp_path):
    adapter = Host().adapter("kiro_acp")
    config = {"agentEngine": engine_name, "cwd": str(tmp_path), "permissionMode": "deny-all", "timeoutSec": 150}
    report = asyncio.run(adapter.test_environment(AgentContext(config=config)))
    errors = {check.code: check.message for check in report.checks if check.level == "error"}
    if list(errors) == ["kiro_lane"]:
        pytest.skip(errors["kiro_lane"])
    assert not errors

    context = ExecutionContext(agent=Agent(id="live-test"), config=config, prompt="Reply with the one word: pong")
    result = asyncio.run(adapter.execute(context))

    assert result.succeeded, result.error_message
    assert "pong" in result.summary.lower()
    assert result.result_json["kiroUsage"]["credits"] > 0
    assert result.result_json["kiroPlan"], "Kiro reported no balance"
