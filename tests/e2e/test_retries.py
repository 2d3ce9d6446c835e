"""What the server does after a failed run. It hangs on result fields that its published types leave out."""

import time

import pytest

from tests.e2e.company import FINISH
from tests.e2e.server import poll
from tests.rig import ROUTES

pytestmark = pytest.mark.e2e

THROTTLED = {"error": "Too many requests, please wait before trying again.", "errorType": "ServiceThrottleError"}
QUOTA_SPENT = {"error": "The monthly usage limit has been reached", "errorType": "UsageLimitReachedError"}


def test_a_throttled_run_is_retried_with_no_person(company):
    # Side by side, since the server waits half a minute before a retry.
    agents = [company.hire(settings, name=route) for route, settings in ROUTES.items()]
    for agent in agents:
        agent.kiro.script(turns=[{"steps": [THROTTLED]}, {"steps": FINISH}])

    tasks = [agent.assign() for agent in agents]

    for agent, task in zip(agents, tasks, strict=True):
        throttled = agent.finished(1)
        assert (throttled["status"], throttled["errorCode"]) == ("failed", "kiro_throttled")
        assert agent.succeeded(2)["retryOfRunId"] == throttled["id"]
        assert agent.status_of(task) == "done"


def test_a_run_whose_worker_is_killed_is_retried(company, server):
    agent = company.hire()
    agent.kiro.script(turns=[{"steps": [{"daemon": True}, {"hang": True}]}, {"steps": FINISH}])
    task = agent.assign()
    poll(lambda: agent.kiro.journal("daemon"))

    server.worker().kill()

    assert agent.finished(1)["errorCode"] == "kiro_worker_unavailable"
    agent.succeeded(2)
    assert agent.status_of(task) == "done"
    assert not agent.kiro.survivors()


def test_a_spent_plan_schedules_one_retry_at_the_reset(company):
    agent = company.hire()
    agent.kiro.script(QUOTA_SPENT, account={"plan": "KIRO FREE", "limit": 50, "used": 50, "reset": "2099-01-01"})

    agent.assign()
    assert agent.finished(1)["errorCode"] == "kiro_quota_exhausted"
    retry = agent.run(2)
    time.sleep(45)  # A storm has no event to wait for. This outlasts the retry delay and a scheduler tick.

    assert retry["scheduledRetryAt"].startswith("2099-01-01")
    assert [run["status"] for run in agent.runs()] == ["failed", "scheduled_retry"]
    assert len(agent.kiro.prompts) == 1
