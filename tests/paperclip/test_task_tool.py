"""The tool that is lent to an agent without a shell."""

import pytest

from tests.paperclip.stand_in import standing_in
from tests.paperclip.worker_process import WorkerProcess
from tests.rig import RUN_TOKEN

REVIEWER = {"permissionMode": "approve-reads"}
TASK = {"issueId": "task-1"}
PATCH, COMMENT = "PATCH issues/task-1", "POST issues/task-1/comments"


def update(**arguments):
    return {"mcp": "paperclip_task", "tool": "update_task", "arguments": arguments}


@pytest.fixture
def server(rig, monkeypatch):
    with standing_in(monkeypatch) as server:
        server.routes |= {PATCH: lambda change: change, COMMENT: {}}
        yield server


@pytest.fixture
def worker(rig, server):
    with WorkerProcess(rig) as worker:
        yield worker


def test_it_comments_and_closes_the_task_unasked(rig, server, worker, route):
    rig.script(update(comment=f"Found {RUN_TOKEN}."), update(comment="Fine.", status="done"), {"say": "Reviewed."})

    result = worker.run(route | {"permissionMode": "deny-all"}, context=TASK, run_id="run-1")

    assert (result["exitCode"], result["resultJson"]["kiroRun"]["denials"]) == (0, 0)
    [comment] = server.bodies(COMMENT)
    assert comment["body"].startswith("Found ")
    assert RUN_TOKEN not in comment["body"]
    assert server.bodies(PATCH) == [{"status": "done", "comment": "Fine."}]
    assert {(r["headers"]["Authorization"], r["headers"]["X-Paperclip-Run-Id"]) for r in server.requests} == {
        (f"Bearer {RUN_TOKEN}", "run-1")
    }


def test_wrong_arguments_and_a_refusal_are_told_to_the_agent(rig, server, worker):
    del server.routes[PATCH]
    rig.script(
        update(comment="Mine now.", issueId="task-2"),
        update(comment=" ", status="done"),
        update(comment="Gone.", status="cancelled"),
        update(comment="Fine.", status="done"),
        {"say": "Reviewed."},
    )

    worker.run(REVIEWER, context=TASK)

    answers = [call["output"] for call in rig.journal("tool")]
    for answer, words in zip(
        answers, ["not issueId", "Give a comment", "must be one of", "refused (404)"], strict=True
    ):
        assert words in answer
    assert [request["route"] for request in server.requests if "issues" in request["route"]] == [PATCH]


def test_only_an_agent_with_a_task_and_no_shell_gets_it(rig, worker):
    def gets_it(config, context=TASK):
        worker.run(config, context=context)
        is_served = "paperclip_task" in str(rig.sent("session/new")[-1])
        assert is_served == ("update_task" in rig.prompts[-1]["text"])
        return is_served

    assert not gets_it({})
    assert not gets_it(REVIEWER | {"trustTools": "shell"})
    assert not gets_it(REVIEWER, context={})
    assert gets_it(REVIEWER | {"allowedCommands": "git diff"})
    rig.bundle_profile({"tools": ["read"]})
    assert gets_it({})


def test_a_session_that_began_without_the_tool_goes_on_with_it(rig, server, worker, engine):
    before = rig.run(engine | REVIEWER).ok()
    rig.script(update(comment="Fine.", status="done"), {"say": "Reviewed."})

    after = worker.run(engine | REVIEWER, session=before.session, context=TASK)

    assert after["sessionDisplayId"] == before.result.session_display_id
    assert server.bodies(PATCH)
