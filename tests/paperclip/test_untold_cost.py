"""Cost that never reached Paperclip is told with the agent's next run, once, on either kind of server."""

from decimal import Decimal

import pytest

from tests.paperclip.books import Books
from tests.paperclip.stand_in import standing_in
from tests.paperclip.worker_process import WorkerProcess
from tests.rig import wait_until

SPENT_PLAN = {"used": 1000, "overagesEnabled": True}
FOUR_CENTS = ({"say": "Done."}, {"credits": 1})


@pytest.fixture(params=["916", "later"])
def books(rig, monkeypatch, request):
    rig.script(*FOUR_CENTS, account=SPENT_PLAN)
    with standing_in(monkeypatch) as server:
        yield Books(server, is_later=request.param == "later")


@pytest.fixture
def worker(rig, books):
    with WorkerProcess(rig) as worker:
        yield worker


def lose_a_result(books, worker, status="interrupted"):
    call = books.start(worker)
    worker.result(call)
    books.close_without_result(worker, call, status)


def costs(books, worker, runs, **fields):
    return [books.run(worker, **fields)["costUsd"] for _ in range(runs)]


def test_a_lost_result_is_made_up_for_once_by_the_same_agent(books, worker):
    lose_a_result(books, worker)
    lose_a_result(books, worker)  # And with it, what it told of the first.

    assert costs(books, worker, 1, agent={"id": "another", "companyId": "company-1"}) == [0.04]
    assert costs(books, worker, 2) == [0.12, 0.04]
    assert books.usd == Decimal("0.20")


def test_an_included_run_carries_it_under_a_type_that_the_server_counts(rig, books, worker):
    lose_a_result(books, worker)
    rig.script(*FOUR_CENTS, account={"used": 0})

    assert books.run(worker, {"model": "no-such-model"})["exitCode"] == 1  # The server would ignore it here.
    assert costs(books, worker, 2) == [0.04, 0]
    assert books.usd == Decimal("0.04")


def test_runs_that_end_together_do_not_both_tell_it(books, worker):
    lose_a_result(books, worker)

    for call in [books.start(worker) for _ in range(3)]:
        books.finish(worker, call)
    books.run(worker)

    assert books.usd == Decimal("0.20")


def test_it_waits_while_the_server_cannot_say_or_may_still_take_the_result(books, worker):
    lose_a_result(books, worker, status="cancelled")
    assert costs(books, worker, 1) == [0.04]

    stored = books.server.routes["GET heartbeat-runs/run-1"]
    books.server.routes["GET heartbeat-runs/run-1"] = "Not a run."
    assert costs(books, worker, 1) == [0.04]

    books.server.routes["GET heartbeat-runs/run-1"] = stored | {"finishedAt": "2026-01-01T00:00:00.000Z"}
    assert costs(books, worker, 1) == [0.08]


def test_a_run_that_the_server_does_not_know_is_not_told(books, worker):
    lose_a_result(books, worker)
    del books.server.routes["GET heartbeat-runs/run-1"]

    assert costs(books, worker, 2) == [0.04, 0.04]
    assert len(books.server.bodies("GET heartbeat-runs/run-1")) == 1


def test_a_killed_workers_reported_credits_are_told_by_its_successor(rig, books, worker):
    rig.script({"subagent": "Looked.", "credits": 1}, {"hang": True}, account=SPENT_PLAN)
    call = books.start(worker, {"agentEngine": "v2"})
    wait_until(lambda: '"credits": 1' in rig.cli("runs", "--json").stdout)
    worker.process.kill()
    wait_until(lambda: not rig.survivors())
    books.close_without_result(worker, call, "failed")
    rig.script(*FOUR_CENTS, account=SPENT_PLAN)

    with WorkerProcess(rig) as successor:
        assert costs(books, successor, 2) == [0.08, 0.04]
