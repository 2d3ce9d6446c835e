"""Listing the tasks that a Kiro failure or a restart has stopped, and waking them."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...contract.loose import Json, dig, object_at, text_at
from ...contract.model import ADAPTER_TYPE
from ..api import Board, PaperclipError
from .obstacles import Causes, standing_in_the_way
from .stops import OPEN_STATUSES, Stop, stop_of

_PAGE = 500
_MOST_HOLDS = 10


@dataclass(frozen=True)
class StoppedTask:
    id: str
    identifier: str
    title: str
    agent: str
    company: str
    code: str
    """An error code, or `restart`."""
    reason: str
    obstacle: str | None
    """Why it is not to be woken. None if the cause is gone."""
    stop: Stop = field(repr=False)

    def to_json(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "stop"}


def stopped_tasks(
    board: Board, *, company: str | None = None, agent: str | None = None, check_causes: bool = True
) -> list[StoppedTask]:
    """`company` and `agent` are ids or names. Checking the causes takes a self-test of each agent concerned."""
    everyone = board.agents_of_type(ADAPTER_TYPE, company)
    wanted = agent and agent.casefold()
    agents = {found["id"]: found for found in everyone if wanted in (None, found["id"], found["name"].casefold())}
    if agent is not None and not agents:
        raise PaperclipError(f"No {ADAPTER_TYPE} agent is called {agent}. Pass an agent's name or id to --agent.")
    causes, listed = Causes(board), []
    for company_id in dict.fromkeys(found["companyId"] for found in agents.values()):
        for task in _open_tasks(board, company_id):
            if task.get("assigneeAgentId") and (stop := stop_of(board, task["id"], agents)):
                obstacle = standing_in_the_way(board, stop) or (causes.remaining(stop) if check_causes else None)
                listed.append(_describe(stop, obstacle))
    return listed


def wake(board: Board, task: StoppedTask) -> None:
    """The task is read again, since somebody may have dealt with it after it was listed."""
    if task.obstacle:
        raise PaperclipError(task.obstacle)
    agent = task.stop.agent | board.call("GET", "agents", task.stop.agent["id"])
    stop = stop_of(board, task.id, {agent["id"]: agent})
    if stop is None:
        raise PaperclipError("It is no longer stopped.")
    if obstacle := standing_in_the_way(board, stop):
        raise PaperclipError(obstacle)
    if stop.hold:
        if stop.is_under_review:
            _comment(board, stop)  # It sets the status to todo and keeps the review, which lifting a hold cannot.
        _lift_holds(board, stop)
    elif stop.task.get("scheduledRetry"):
        _retry_now(board, stop)  # To a comment here, Paperclip would answer with two runs.
    else:
        _comment(board, stop)


def _open_tasks(board: Board, company_id: str) -> Iterator[Json]:
    for offset in itertools.count(0, _PAGE):
        query = {"status": ",".join(OPEN_STATUSES), "limit": _PAGE, "offset": offset}
        page = board.list_of("companies", company_id, "issues", each="id", query=query)
        yield from page
        if len(page) < _PAGE:
            return


def _describe(stop: Stop, obstacle: str | None) -> StoppedTask:
    task, agent, failure = stop.task, stop.agent, stop.failure
    return StoppedTask(
        id=task["id"],
        identifier=task.get("identifier") or task["id"],
        title=task["title"],
        agent=agent["name"],
        company=agent["companyName"],
        code=str(failure.code),
        reason=failure.message,
        obstacle=obstacle,
        stop=stop,
    )


def _comment(board: Board, stop: Stop) -> None:
    words = f"Resumed through paperclip-kiro, after `{stop.failure.code}`. Go on with the task."
    comment = {"body": words, "clientRequestId": str(uuid.uuid4())}
    board.call("POST", "issues", stop.task["id"], "comments", body=comment)


def _retry_now(board: Board, stop: Stop) -> None:
    answer = board.call("POST", "issues", stop.task["id"], "scheduled-retry", "retry-now", body={})
    if text_at(answer, "outcome") not in ("promoted", "already_promoted"):
        raise PaperclipError(f"Paperclip did not start its retry: {text_at(answer, 'message')}")


def _lift_holds(board: Board, stop: Stop) -> None:
    """Each failed run can have left one. Paperclip wakes the agent itself once the last is gone."""
    hold = stop.hold
    for _ in range(_MOST_HOLDS):
        resolution = {
            "actionId": hold["recoveryActionId"],
            "outcome": "restored",
            "sourceIssueStatus": "todo",
            "executionReconciliation": _what_we_know(board.call("GET", "heartbeat-runs", hold["runId"])),
        }
        board.call("POST", "issues", stop.task["id"], "recovery-actions", "resolve", body=resolution)
        if not (hold := object_at(board.call("GET", "issues", stop.task["id"]), "executionBlocker")):
            return
        if not hold.get("recoveryActionId"):
            break
    raise PaperclipError(f"Paperclip still holds it: {text_at(hold, 'nextAction')}")


def _what_we_know(run: Json) -> Json:
    """Paperclip accepts `providerStopped` only after it has seen that Kiro's process and group are gone."""
    did_nothing = not run.get("startedAt") or dig(run, "resultJson", "kiroRun", "promptSent") is False
    evidence = (
        "No prompt was sent to Kiro in this run, so it did nothing."
        if did_nothing
        else "The run ended before its work did. Nobody has checked which of its actions took effect."
    )
    return {
        "runId": run["id"],
        "providerStopped": True,
        "actionOutcome": "not_performed" if did_nothing else "mixed",
        "outcomeEvidence": f"From paperclip-kiro. {evidence}",
    }
