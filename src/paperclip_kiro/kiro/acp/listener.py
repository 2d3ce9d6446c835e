"""Route what Kiro sends unasked to the session's state and to the turn."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ...contract.config import AgentConfig
from ...contract.errors import KiroError
from ...contract.loose import Json, text_at
from ...transcript.run_log import RunLog
from ..failures import needs_a_person
from ..turn import Turn
from . import permissions
from .connection import Listener
from .session_state import SessionState


class RunListener(Listener):
    def __init__(
        self,
        config: AgentConfig,
        session: SessionState,
        turn: Turn,
        log: RunLog,
        keep_pace: Callable[[], Awaitable[None]],
    ) -> None:
        self._config = config
        self._session = session
        self._turn = turn
        self._log = log
        self._keep_pace = keep_pace
        self._news = asyncio.Event()
        self._closed = False
        self.is_cancelling = False
        self.fatal_denial: asyncio.Future[KiroError] = asyncio.get_running_loop().create_future()

    async def until(self, holds: Callable[[], object], seconds: float) -> bool:
        """Wait for Kiro to say something that makes this true."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds() and not self._closed:
                    self._news.clear()
                    await self._news.wait()
        return bool(holds())

    def on_notification(self, method: str, params: object) -> None:
        self._session.on_notification(method, params)
        self._turn.on_notification(method, params)

    def on_permission_request(self, params: object) -> Json:
        if self.is_cancelling or not self._turn.prompt_sent:
            return permissions.CANCELLED
        call = self._turn.call(text_at(params, "sessionId"), text_at(params, "toolCall", "toolCallId"))
        decision = permissions.decide(self._config.permission_mode, params, call)
        if decision.objection:
            self._turn.deny(decision.objection)
        if decision.left_open and self._config.non_interactive_permissions == "fail":
            self.is_cancelling = True
            self.fatal_denial.set_result(needs_a_person(decision.objection or ""))
        return decision.outcome

    def on_dropped_update(self, reason: str) -> None:
        self._log.warn(f"An update from Kiro was dropped: {reason}.")

    def on_closed(self) -> None:
        self._closed = True
        self._news.set()

    async def after_reading(self) -> None:
        self._news.set()
        await self._keep_pace()
