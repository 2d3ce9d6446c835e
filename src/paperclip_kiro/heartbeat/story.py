"""The way of a heartbeat, from the host's call to its result."""

import asyncio
import logging
import time
import traceback
from contextlib import AsyncExitStack

from ..contract.config import AgentConfig
from ..contract.config_reader import check_extra_args, read_config
from ..contract.errors import ErrorCode, KiroError
from ..contract.events import Failed, Finished, Notice
from ..contract.loose import Json
from ..contract.request import Controls, ExecutionContext
from ..contract.result import ExecutionResult
from ..credits.accountant import NOTHING_SPENT, Accountant, Bill, Spender, Spending
from ..kiro.acp.lane import AcpLane
from ..kiro.chat.lane import ChatLane
from ..kiro.lane import Lane
from ..kiro.route import choose_route
from ..kiro.turn import Turn
from ..launch.plan import prepare_launch
from ..launch.secrets import redactor_for
from ..launch.site import find_site
from ..process.tree import Exit
from ..profiles.source import read_source
from ..transcript.acpx_format import AcpxFormat
from ..transcript.run_log import RunLog
from ..transcript.text_format import TextFormat
from .deadlines import Deadlines
from .outcome import Outcome, session_params

logger = logging.getLogger(__name__)

# Paperclip waits 60 s for a stopped run, and the balance and the kill take their share.
_LONGEST_GRACE_ON_STOP = 45.0


async def run_heartbeat(run: ExecutionContext, controls: Controls) -> ExecutionResult:
    """Returns a result for every failure. If the caller is cancelled, Kiro is stopped and billed first."""
    heartbeat = _Heartbeat(run, controls)
    living = asyncio.create_task(heartbeat.live())
    try:
        return await asyncio.shield(living)
    except asyncio.CancelledError:
        heartbeat.caller_left.set()
        await asyncio.wait([living])
        raise


class _Heartbeat:
    def __init__(self, run: ExecutionContext, controls: Controls) -> None:
        self.run = run
        self.controls = controls
        self.config = _log_settings(run.config)
        as_text = TextFormat(run.run_id, self.config.log_line_limit)
        self.log = RunLog(controls, AcpxFormat() if self.config.log_format == "acpx" else as_text, redactor_for(run))
        self.turn = Turn(self.log.emit)
        self.spender = Spender(
            run.run_id, run.agent.id, run.agent.name, run.agent.company_id, run.project_id, run.task_id
        )
        self.accountant = Accountant(self.spender, self.config, self.log.warn)
        self.held = AsyncExitStack()
        self.lane: Lane | None = None
        self.caller_left = asyncio.Event()

    async def live(self) -> ExecutionResult:
        self.held.callback(self.log.abandon)
        async with self.held:
            failure = await self._try_the_turn()
            if failure and (failure.code is ErrorCode.CANCELLED or failure.code.is_deadline):
                self.log.cut_short()
            ending = await self._stop_kiro()
            failure = failure and await self.accountant.explain(failure)
            is_remote = failure and failure.code is ErrorCode.REMOTE_TARGET
            bill = NOTHING_SPENT if is_remote else await self.accountant.settle(self._spending())
            await self._finish_log(failure, bill)
        outcome = Outcome(self.run, self.turn, self.lane, ending, bill, failure, self.controls.cancel.is_set())
        return outcome.to_result(self.log.redactor)

    def _spending(self) -> Spending:
        turn = self.turn
        model = self.log.redactor.clean(turn.model or self.config.model)
        return Spending(model, turn.prompt_sent, turn.metered, turn.is_partly_metered)

    async def _take_turn(self, deadlines: Deadlines) -> None:
        run, config, log = self.run, self.config, self.log
        site = find_site(config, run.context, log.warn)
        source = read_source(config, site.cwd, site.kiro_home)
        route = await choose_route(config, site, prefers_v3=bool(source.v3_only_fields))
        launch = await self.held.enter_async_context(
            prepare_launch(run, self.controls, config, site, source, route, log)
        )
        self.lane = lane = (AcpLane if route.lane == "acp" else ChatLane)(launch, self.controls, log, self.turn)
        self.held.push_async_callback(lane.close, 0)
        await lane.open()
        deadlines.is_starting_up = False
        await self.accountant.check_limits(site.account, lane.balance)
        if self.turn.session_id:
            await log.tell_host(self.controls.on_session, session_params(run, lane))
        await lane.prompt()
        self.turn.judge()

    async def _try_the_turn(self) -> KiroError | None:
        try:
            self.run.refuse_remote()
            self.run.refuse_empty_prompt()
            self.config = read_config(self.run.config, self.log.warn)
            check_extra_args(self.config)
            self.accountant = Accountant(self.spender, self.config, self.log.warn)
            deadlines = Deadlines(self.config, self.turn, self.log)
            await deadlines.supervise(self._take_turn(deadlines), self.controls.cancel, self.caller_left)
        except KiroError as failure:
            is_stalled = failure.code is ErrorCode.STARTUP_TIMEOUT
            return (is_stalled and self.lane and self.lane.explain_stall()) or failure
        except Exception as fault:
            logger.error("A run failed unexpectedly:\n%s", self.log.redactor.clean(traceback.format_exc()))
            return KiroError(ErrorCode.INTERNAL, f"The adapter failed: {fault!r}", "Please report this as a bug.")
        return None

    async def _stop_kiro(self) -> Exit:
        if self.lane is None:
            return Exit()
        grace = self.config.grace_sec
        grace = min(grace, _LONGEST_GRACE_ON_STOP) if self.controls.cancel.is_set() else grace
        began = time.monotonic()
        await self.lane.interrupt(grace / 2)
        grace -= time.monotonic() - began
        await self.accountant.read_closing_balance(self.lane.balance, self.turn.prompt_sent)
        ending = await self.lane.close(grace)
        self.turn.close_open_calls()
        if not ending.tree_ended:
            self.log.warn("It could not be confirmed that every process of this run has ended.")
        return ending

    async def _finish_log(self, failure: KiroError | None, bill: Bill) -> None:
        if failure:
            self.log.emit(Failed(failure.code.value, str(failure), failure.code.retryable))
        else:
            self.log.emit(Finished(self.turn.stop_reason))
        if self.turn.prompt_sent or bill.balance:
            self.log.emit(Notice("credits", str(bill)))
            event = {"eventType": "kiro.credits", "stream": "system", "level": "info", "message": str(bill)}
            await self.log.tell_host(self.controls.on_event, event | {"payload": bill.to_json()})
        await self.log.close()


def _log_settings(raw: Json) -> AgentConfig:
    """Read apart from the rest, so that a wrong setting is reported in the format that was asked for."""
    try:
        return read_config({key: raw.get(key) for key in ("logFormat", "logLineLimit")}, lambda _: None)
    except KiroError:
        return AgentConfig()
