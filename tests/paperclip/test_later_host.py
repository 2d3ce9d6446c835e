"""Our results, held to the rules of a Paperclip that offers `onUsage`."""

from decimal import Decimal

import pytest

from tests.paperclip.books import Books, Event
from tests.paperclip.stand_in import standing_in
from tests.paperclip.worker_process import WorkerProcess
from tests.rig import wait_until

SPENT_PLAN = {"used": 1000, "overagesEnabled": True}
SAY = {"say": "Done."}


@pytest.fixture
def books(rig, monkeypatch):
    with standing_in(monkeypatch) as server:
        yield Books(server, is_later=True)


@pytest.fixture
def worker(rig, books):
    with WorkerProcess(rig) as worker:
        yield worker
    assert books.posted == [], "The server makes each run's event itself, and ours would be a second."


def test_an_included_run_costs_nothing(worker, books):
    assert books.run(worker)["costUsd"] == 0
    assert books.events == [Event("subscription_included", 0)]


def test_overage_is_exact_and_no_fraction_is_carried(rig, worker, books):
    rig.script(SAY, {"credits": 0.33}, account=SPENT_PLAN)

    books.run(worker)
    books.run(worker)

    assert books.events == [Event("subscription_overage", Decimal("0.0132"))] * 2


def test_a_split_that_the_balance_does_not_confirm_is_an_estimate(rig, worker, books):
    rig.script(SAY, {"credits": 3}, account={"used": 999, "overagesEnabled": True, "lag": True})

    books.run(worker)

    assert books.events == [Event("subscription_overage", Decimal("0.08"), "estimated")]


def test_unknown_credits_that_the_plan_must_cover_are_included(rig, worker, books):
    rig.script(SAY, account={"used": 10, "overagesEnabled": False})

    assert books.run(worker)["resultJson"]["kiroUsage"]["credits"] is None
    assert books.events == [Event("subscription_included", 0)]


def test_unknown_credits_in_overage_get_an_estimate_marked_as_one(rig, worker, books):
    rig.script(SAY, {"credits": 2}, account=SPENT_PLAN)
    books.run(worker)
    rig.script(SAY, account=SPENT_PLAN)

    result = books.run(worker)

    assert books.events[1] == Event("subscription_overage", Decimal("0.08"), "estimated")
    assert (result["resultJson"]["kiroUsage"]["credits"], result["resultJson"]["kiroUsage"]["costUsd"]) == (None, None)


def test_a_run_with_no_balance_still_has_a_price(rig, worker, books):
    rig.script(faults={"usage": {"do": "error", "error": {"code": -32603, "message": "Down."}}})

    books.run(worker)

    assert [event.status for event in books.events] == ["estimated"]


def test_a_refused_run_has_no_event(worker, books):
    assert books.run(worker, {"model": "no-such-model"})["errorCode"] == "kiro_model_unavailable"
    assert books.events == []


def test_a_run_that_is_stopped_before_its_prompt_has_no_event(rig, worker, books):
    rig.script(faults={"new": {"do": "hang"}})
    call = books.start(worker)
    wait_until(lambda: rig.sent("session/new"))

    worker.send(method="cancel", params={"call": call})

    assert books.finish(worker, call)["errorCode"] == "kiro_cancelled"
    assert books.events == []


@pytest.mark.parametrize(("engine", "status"), [("v3", "reported"), ("v2", "estimated")])
def test_a_stopped_run_is_priced_from_what_was_metered_or_else_estimated(rig, worker, books, engine, status):
    rig.script({"credits": 0.5}, {"daemon": True}, {"hang": True}, account=SPENT_PLAN)
    call = books.start(worker, {"agentEngine": engine})
    wait_until(lambda: rig.journal("daemon"))

    worker.send(method="cancel", params={"call": call})
    books.finish(worker, call)

    assert books.events == [Event("subscription_overage", Decimal("0.02"), status)]


def test_a_run_whose_result_never_comes_is_not_unpriced(rig, worker, books):
    rig.script({"hang": True})
    call = books.start(worker)
    wait_until(lambda: rig.prompts)

    books.close_without_result(worker, call)

    assert books.events == [Event("unknown", 0, "estimated")]
