"""One heartbeat's conversation over ACP."""

import asyncio
from contextlib import suppress

from ...contract.errors import KiroError
from ...credits.balance import Balance
from ...process.tree import Exit, first_of, within
from ...rpc import RpcError
from .. import failures
from ..lane import Lane
from .session import CannotResumeError, Session

_ABANDONED_GRACE_SECONDS = 2.0


class AcpLane(Lane):
    _session: Session | None = None
    _resumed = False
    _answer: asyncio.Future[object] | None = None

    async def open(self) -> None:
        await self._hold_profile()
        try:
            session = await self._resume() or await self._create()
            self.engine, self.turn.session_id = session.dialect.engine, session.state.session_id
            self.turn.model = await session.make_ready()
        except RpcError as error:
            raise failures.from_rpc(error) from None
        self._report_session(self._resumed)

    async def balance(self) -> Balance | None:
        is_busy = self._answer is not None and not self._answer.done()
        if self._session and self.turn.session_id and not is_busy:
            with suppress(RpcError, KiroError):
                return await self._session.dialect.balance(self._session.kiro, self.turn.session_id)
        return None

    async def prompt(self) -> None:
        assert self._session
        kiro, denial, prompts = self._session.kiro, self._session.listener.fatal_denial, self.launch.prompts
        text = prompts.resumed if self._resumed else prompts.fresh
        await self._report_invocation(kiro.command, text)
        blocks = [
            {"type": "text", "text": text},
            *({"type": "image", **image.to_json()} for image in prompts.images),
        ]
        params = {"sessionId": self.turn.session_id, "prompt": blocks}
        self._answer = kiro.request("session/prompt", params, self.turn.on_answer)
        self.turn.begin()
        await first_of(self._answer, denial)
        if denial.done():
            raise denial.result()
        try:
            self._answer.result()
        except RpcError as error:
            self.turn.answered = True
            raise failures.from_rpc(error) from None

    async def interrupt(self, seconds: float) -> None:
        if self._session is None or self._answer is None or self.turn.answered:
            return
        self._session.listener.is_cancelling = True
        # v2's sub-agents have sessions of their own, which do not stop with the parent's.
        for session_id in (self.turn.session_id, *self.turn.subagent_sessions):
            self._session.kiro.notify("session/cancel", {"sessionId": session_id})
        await within(seconds, self._answer)

    async def close(self, grace_seconds: float) -> Exit:
        try:
            return await self._session.kiro.stop(grace_seconds) if self._session else Exit()
        finally:
            self._release_profile()

    def explain_stall(self) -> KiroError | None:
        return self._session.kiro.process.refusal_to_start() if self._session else None

    async def _resume(self) -> Session | None:
        if not self.launch.resume_id:
            return None
        session = await self._start()
        try:
            await session.load(self.launch.resume_id)
        except CannotResumeError as reason:
            self._starting_afresh(str(reason))
            # v2 ties the agent and model flags to a process's first session, so the fresh one gets a new process.
            await session.kiro.stop(min(self.launch.config.grace_sec, _ABANDONED_GRACE_SECONDS))
            return None
        self._resumed = True
        return session

    async def _create(self) -> Session:
        session = await self._start()
        await session.create()
        return session

    async def _start(self) -> Session:
        self._session = session = Session(self.launch, self.log, self.turn, self._keep_pace)
        await self._report_spawn(await session.kiro.started())
        await session.initialize()
        return session
