"""Reading, from what Paperclip has stored, whether a task has been stopped by Kiro or by a restart."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from ...contract.errors import ErrorCode
from ...contract.loose import Json, dig, object_at, text_at
from ..api import Board
from .retries import Failure, would_pay_to_repeat

OPEN_STATUSES = ("todo", "in_progress", "in_review", "blocked")
RESTART = "restart"
_FAILED = ("failed", "timed_out", "interrupted")
_CLAIM_LASTS = timedelta(seconds=60)


@dataclass(frozen=True)
class Stop:
    task: Json
    agent: Json
    run: Json
    failure: Failure

    @property
    def hold(self) -> Json:
        """While Paperclip has one on the task, no wake starts a run."""
        return object_at(self.task, "executionBlocker")

    @property
    def is_under_review(self) -> bool:
        return text_at(self.task, "executionState", "status") == "pending"

    @property
    def has_lost_its_lease(self) -> bool:
        """The sweep that finds a run after a crash and a quick start does not release its environment."""
        is_leased = text_at(self.run, "environmentLease", "status") == "active"
        return is_leased and self.run.get("errorCode") == "orphaned_running_run"


def stop_of(board: Board, task_id: str, kiro_agents: Mapping[str, Json]) -> Stop | None:
    newest_first = board.list_of("issues", task_id, "runs", each="runId")
    runs = [run for run in newest_first if run.get("contextIssueId") == task_id and _counts(run)]
    runs = [run | {"status": "interrupted"} if _died_with_the_server(board, run, kiro_agents) else run for run in runs]
    is_under_way = any(run["status"] in ("queued", "running") for run in runs)
    if is_under_way or not any(run["status"] in _FAILED and run["agentId"] in kiro_agents for run in runs):
        return None
    task = board.call("GET", "issues", task_id)
    agent_id = text_at(task, "executionBlocker", "agentId") or text_at(task, "assigneeAgentId")
    last = next((run for run in runs if run["agentId"] == agent_id), None)
    if not last or last["status"] not in _FAILED or agent_id not in kiro_agents or not _waits_for_its_agent(task):
        return None
    run = last | board.call("GET", "heartbeat-runs", last["runId"]) | {"status": last["status"]}
    failure = Failure.recorded_in(run) or _unrecorded_failure(run)
    return Stop(task, kiro_agents[agent_id], run, failure) if failure else None


def _counts(run: Json) -> bool:
    """Not a retry that is still to come, nor a wake that the server dropped. A person's Stop does count."""
    was_dropped = run["status"] == "cancelled" and not run.get("startedAt") and run.get("errorCode") != "cancelled"
    return run["status"] != "scheduled_retry" and not was_dropped


def _died_with_the_server(board: Board, run: Json, kiro_agents: Mapping[str, Json]) -> bool:
    """After a crash it shows as running until the dead server's claim on it lapses. A live server renews its claims.

    Only in that minute does a comment still wake the task. The hold that comes next cannot be lifted.
    """
    if run["status"] != "running" or run["agentId"] not in kiro_agents:
        return False
    lapses = text_at(board.call("GET", "heartbeat-runs", run["runId"]), "controllerLeaseExpiresAt")
    started = lapses and text_at(board.call("GET", "health"), "serverInfo", "processStartedAt")
    return bool(started) and datetime.fromisoformat(lapses) - _CLAIM_LASTS < datetime.fromisoformat(started)


def _waits_for_its_agent(task: Json) -> bool:
    if task["status"] != "in_review" or task.get("executionBlocker"):
        return task["status"] in OPEN_STATUSES and bool(task.get("assigneeAgentId"))
    return dig(task, "executionState", "currentParticipant", "agentId") == task.get("assigneeAgentId")


def _unrecorded_failure(run: Json) -> Failure | None:
    """For a result that the server, the shim or an earlier version wrote."""
    code, message = text_at(run, "errorCode"), text_at(run, "error")
    if run["status"] == "interrupted" or code == "process_lost":
        code, message = RESTART, "Paperclip was restarted during the run."
    elif code == "timeout":
        was_paid = dig(run, "resultJson", "kiroRun", "promptSent")
        silence = ErrorCode.IDLE_TIMEOUT if was_paid else ErrorCode.STARTUP_TIMEOUT
        code = silence if dig(run, "resultJson", "errorFamily") else ErrorCode.RUN_TIMEOUT
    elif not code.startswith("kiro_"):
        return None
    tried_at = text_at(run, "startedAt") or run["createdAt"]
    would_repeat = would_pay_to_repeat(code, run.get("resultJson"))
    return Failure(code=code, message=message, settings="", tried_at=tried_at, would_repeat=would_repeat)
