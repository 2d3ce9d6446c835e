"""How a run ended, in Paperclip's words."""

from dataclasses import dataclass
from typing import Any

from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import Json
from ..contract.reports import timestamp
from ..contract.request import ExecutionContext
from ..contract.result import ExecutionResult
from ..contract.session import SavedSession
from ..credits.accountant import Bill
from ..credits.balance import as_float
from ..kiro.lane import Lane
from ..kiro.turn import LONGEST_SUMMARY_CHARS, Turn
from ..launch.history import mark_history
from ..process.tree import Exit
from ..transcript.redaction import Redactor

_LONGEST_ERROR_CHARS = 3000
# Not in Paperclip's published types. Without it, a failed run puts its task on a hold that no comment lifts.
_MAY_CONTINUE = "continue_conversation_v1"


def session_params(run: ExecutionContext, lane: Lane, reply: str = "") -> Json:
    """What resumes the session from where its turn now stands."""
    turn = lane.turn
    saved = SavedSession(
        session_id=turn.session_id,
        lane=lane.launch.route.lane,
        cwd=str(lane.launch.site.cwd),
        fingerprint=lane.launch.blueprint.fingerprint,
        # v3 keeps a prompt that it did not finish, and would carry it out in the next turn.
        interrupted=lane.engine == "v3" and (not turn.answered or turn.stop_reason == "cancelled"),
        history=mark_history(run.history, run.prompt or "", reply) if "history" in run.model_fields_set else None,
    )
    key = ":".join(["paperclip", run.agent.company_id, run.agent.id, run.runtime.task_key or run.task_id])
    return saved.to_params(key)


@dataclass(frozen=True)
class Outcome:
    run: ExecutionContext
    turn: Turn
    lane: Lane | None
    ending: Exit
    bill: Bill
    failure: KiroError | None
    was_stopped: bool

    def to_result(self, redactor: Redactor) -> ExecutionResult:
        turn = self.turn
        summary = redactor.excerpt(turn.last_message, LONGEST_SUMMARY_CHARS).strip()
        return ExecutionResult(
            summary=summary or None,
            model=redactor.clean(turn.model) or None,
            billing_type=self.bill.price.billing_type,
            cost_usd=as_float(self.bill.price.cost_usd),
            usage=turn.tokens,
            usage_basis="per_run" if turn.tokens else None,
            result_json=redactor.clean_json(self._details()),
            **self._session_fields(summary),
            **self._failure_fields(redactor),
        )

    def _details(self) -> Json:
        turn, lane = self.turn, self.lane
        run = {
            "lane": lane.launch.route.lane if lane else None,
            "engine": lane.engine if lane else None,
            "promptSent": turn.prompt_sent,
            "stopReason": turn.stop_reason[:100] or None,
            "toolCalls": turn.tool_calls,
            "denials": turn.denials,
        }
        details = self.bill.to_json() | {"kiroRun": run}
        if not self.ending.tree_ended:
            return details  # Neither claim below may be made while something could still be at work.
        if self.was_stopped:
            acknowledged = {
                "state": "acknowledged",
                "acknowledgedAt": timestamp(),
                "forced": self.ending.forced,
            }
            details["executionCancellation"] = acknowledged
        if self.failure:
            details["conversationContinuation"] = _MAY_CONTINUE
        return details

    def _session_fields(self, reply: str) -> dict[str, Any]:
        """A session that got no prompt is not worth saving, and the host keeps the one it has."""
        run, turn, lane = self.run, self.turn, self.lane
        if self.failure and self.failure.code.spoils_session:
            return {"clear_session": True}
        if lane is None or not turn.prompt_sent or not turn.session_id:
            return {}
        return {"session_params": session_params(run, lane, reply), "session_display_id": turn.session_id}

    def _failure_fields(self, redactor: Redactor) -> dict[str, Any]:
        if self.failure is None:
            return {}
        code, retry = self.failure.code, self.failure.retry_not_before
        crashed = code is ErrorCode.CRASHED
        return {
            "exit_code": max(self.ending.status or 1, 1) if crashed else 1,
            "signal": self.ending.signal_name if crashed else None,
            "timed_out": code.is_deadline,
            "error_code": code.value,
            "error_message": redactor.excerpt(str(self.failure), _LONGEST_ERROR_CHARS),
            "error_family": code.family,
            "retry_not_before": timestamp(retry) if retry else None,
            "execution_recovery": None
            if self.turn.prompt_sent
            else {"kind": "bootstrap", "providerWorkStarted": False},
        }
