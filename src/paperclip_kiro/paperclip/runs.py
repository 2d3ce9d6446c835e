"""One run for a Paperclip server: the heartbeat, and what that server needs around it."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

from ..contract.loose import Json
from ..contract.reports import timestamp
from ..contract.request import Controls, ExecutionContext
from ..contract.result import ExecutionResult
from ..host import Adapter
from .costs import CostPublisher
from .recovery import notes, retries
from .recovery.retries import Failure
from .recovery.task_tool import with_task_tool

_at_work: dict[str, ExecutionContext] = {}


async def carry_out(
    adapter: Adapter, run: ExecutionContext, controls: Controls, costs: CostPublisher
) -> ExecutionResult:
    began = datetime.now(UTC)
    earlier = await retries.failure_being_retried(run)
    if earlier and earlier.would_repeat_in(run):
        result, is_kiro_gone = await _settle(run, earlier.as_refusal(), earlier, controls), True
    else:
        result, is_kiro_gone = await _execute(adapter, run, controls)
        if not result.succeeded:
            result = await _settle(run, result, Failure.of(run, result, began, earlier), controls)
    result = await costs.publish(run, result)
    if is_kiro_gone and controls.cancel.is_set() and "executionCancellation" not in result.result_json:
        # Stop was pressed after the heartbeat's end. Unanswered, it would show the operator an error.
        acknowledged = {"state": "acknowledged", "acknowledgedAt": timestamp(), "forced": False}
        result = _with_details(result, {"executionCancellation": acknowledged})
    return result


async def server_stopping() -> None:
    """The server writes these runs' results itself, and answers for a few seconds more."""
    interrupted = list(_at_work.values())
    _at_work.clear()
    await asyncio.gather(*(notes.post(run, notes.RESTART_NOTE) for run in interrupted))


async def _execute(adapter: Adapter, run: ExecutionContext, controls: Controls) -> tuple[ExecutionResult, bool]:
    """Also returns whether Kiro and all that it started are known to have ended."""
    kiro_gone = asyncio.Event()

    async def on_provider_stopped() -> None:
        kiro_gone.set()
        if controls.on_provider_stopped:
            await controls.on_provider_stopped()

    _at_work[run.run_id] = run
    try:
        async with with_task_tool(run) as equipped:
            result = await adapter.execute(equipped, replace(controls, on_provider_stopped=on_provider_stopped))
    finally:
        _at_work.pop(run.run_id, None)
    return result, kiro_gone.is_set()


async def _settle(
    run: ExecutionContext, result: ExecutionResult, failure: Failure, controls: Controls
) -> ExecutionResult:
    """Sets the time of a failed run's retry, calls a person if one is needed, and records both for that retry."""
    now = datetime.now(UTC)
    result = retries.backed_off(result, run.context, now)
    note = None if controls.cancel.is_set() else notes.note_for(run, result, now)
    if note and notes.heading_of(note) != failure.noted and await notes.post(run, note):
        failure = failure.model_copy(update={"noted": notes.heading_of(note)})
    return _with_details(result, {retries.RECORD_KEY: failure.to_json()})


def _with_details(result: ExecutionResult, details: Json) -> ExecutionResult:
    return result.model_copy(update={"result_json": result.result_json | details})
