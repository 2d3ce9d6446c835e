"""One heartbeat's conversation through headless chat."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ...contract.config import AUTO_MODEL
from ...contract.errors import KiroError, config_error
from ...credits.balance import Balance
from ...process.tree import Exit, first_of, within
from ...rpc import LineSplitter, Unreadable
from .. import failures, probes
from ..account import account_balance
from ..lane import LOCK_RETRY_SECONDS, Lane
from ..models import live_models, settle_model
from ..running import BAD_ARGUMENTS, Consumer, RunningKiro
from .output import ChatOutput
from .sessions import list_sessions
from .stream import StreamOutput
from .text import TextOutput

_MCP_FAILED, _AGENT_MISSING = 3, 4
_EXIT_AFTER_ANSWER_SECONDS = 3.0


class ChatLane(Lane):
    _kiro: RunningKiro | None = None
    _early_balance: asyncio.Task[Balance | None] | None = None
    _is_open = False
    _resume_id: str | None = None
    _sessions_before: list[str] | None = None

    async def open(self) -> None:
        launch = self.launch
        if launch.prompts.images:
            raise config_error("The prompt has images, and the CLI lane cannot send any", "Set engine to auto or acp.")
        # It takes a process of its own, so it gets a head start.
        self._early_balance = asyncio.create_task(self._read_balance())
        await probes.require_login(launch.site)
        self.turn.model = await self._settle_model()
        self._resume_id = launch.resume_id
        if self._resume_id or not launch.route.stream_json:
            self._sessions_before = await list_sessions(launch.site)
        # v3 answers an unknown id by quietly starting a new session.
        if self._resume_id and self._sessions_before is not None and self._resume_id not in self._sessions_before:
            self._give_up_resuming("Kiro does not list it.")
        self._is_open = True

    async def balance(self) -> Balance | None:
        if self._early_balance is None or not self._is_open:
            return None
        return await (self._read_balance() if self.turn.prompt_sent else asyncio.shield(self._early_balance))

    async def prompt(self) -> None:
        pauses = list(LOCK_RETRY_SECONDS)
        while (refusal := await self._attempt()) is not None:
            if pauses and failures.SESSION_LOCKED.search(refusal):
                await asyncio.sleep(pauses.pop(0))
            else:
                self._give_up_resuming(refusal)

    async def interrupt(self, seconds: float) -> None:
        await self.close(seconds * 2)  # There is no cancel to send, so the whole grace goes to SIGTERM.

    async def close(self, grace_seconds: float) -> Exit:
        try:
            if self._early_balance and self._early_balance.cancel():
                await asyncio.wait([self._early_balance])
            return await self._kiro.stop(grace_seconds) if self._kiro else Exit()
        finally:
            self._release_profile()

    async def _read_balance(self) -> Balance | None:
        with suppress(KiroError, OSError):
            return await account_balance(self.launch.site, fresh=self.turn.prompt_sent)
        return None

    async def _attempt(self) -> str | None:
        """Run chat once. Returns Kiro's words if it refused the session before it took the prompt."""
        launch = self.launch
        output = (StreamOutput if launch.route.stream_json else TextOutput)(self.turn, self.log.warn, self._on_session)
        kiro = await self._converse(output)
        await self.close(launch.config.grace_sec)
        status = kiro.tree.status
        output.finish(status)
        said = output.error or "\n".join(output.diagnostics)
        did_nothing = self.turn.metered is None and not self.turn.tool_calls and not self.turn.last_message
        refused_session = status == 1 and (failures.SESSION_LOCKED.search(said) or "Session not found" in said)
        if did_nothing and (
            output.prompt_was_refused or refused_session or status in (BAD_ARGUMENTS, _MCP_FAILED, _AGENT_MISSING)
        ):
            self.turn.prompt_sent, self.turn.session_id = False, ""
            if self._resume_id and status == 1 and not failures.classify(said):
                return said
        elif not launch.route.stream_json:
            await self._find_session()
        self._raise_if_failed(output, kiro, said)
        return None

    async def _converse(self, output: ChatOutput) -> RunningKiro:
        """Returns when Kiro has finished, and raises as soon as it must be stopped."""
        launch = self.launch
        # Unless the session is known to be there, the prompt has to stand alone.
        is_listed = self._resume_id and self._sessions_before is not None
        text = launch.prompts.resumed if is_listed else launch.prompts.fresh
        command = launch.command(*self._arguments())
        await self._report_invocation(command, text)
        verdict: asyncio.Future[KiroError | None] = asyncio.get_running_loop().create_future()

        def look_for_verdict() -> None:
            failure = output.wrong_agent or self._fatal_denial()
            if not verdict.done() and (failure or output.error or self.turn.answered):
                verdict.set_result(failure)

        readers = (
            self._reader(output.on_stdout, look_for_verdict),
            self._reader(output.on_stderr, look_for_verdict),
        )
        # It holds the run's tokens, so it is on disk only while a keeper is there to remove it should we die.
        await self._hold_profile()
        self._kiro = kiro = RunningKiro(command, *readers)
        await self._report_spawn(await kiro.started())
        kiro.tree.stdin.write(text.encode(errors="replace"))
        kiro.tree.stdin.close_when_sent()
        self.turn.begin()
        await first_of(kiro.finished, verdict)
        if not kiro.finished.done() and (failure := verdict.result()):
            raise failure
        if await within(_EXIT_AFTER_ANSWER_SECONDS, kiro.finished):
            kiro.finished.result()
        return kiro

    def _arguments(self) -> list[str]:
        launch = self.launch
        arguments = [
            "chat",
            "--no-interactive",
            *launch.route.engine_flags,
            *launch.agent_flags(self.turn.model),
        ]
        if launch.route.stream_json:
            arguments += ["--output-format", "stream-json"]
        if self._resume_id:
            arguments.append(f"--resume-id={self._resume_id}")
        if launch.blueprint.requires_mcp and "--require-mcp-startup" not in launch.blueprint.extra_args:
            arguments.append("--require-mcp-startup")
        return arguments

    def _reader(self, on_line: Callable[[str], None], after_reading: Callable[[], None]) -> Consumer:
        lines = LineSplitter()

        async def consume(data: bytes) -> None:
            for line in lines.feed(data):
                if isinstance(line, Unreadable):
                    self.log.warn(f"An update from Kiro was dropped: {line.reason}.")
                else:
                    on_line(line)
            after_reading()
            await self._keep_pace()

        return consume

    def _raise_if_failed(self, output: ChatOutput, kiro: RunningKiro, said: str) -> None:
        status = kiro.tree.status
        if failure := output.wrong_agent or self._fatal_denial():
            raise failure
        if status == _MCP_FAILED and self.launch.blueprint.requires_mcp:
            raise failures.mcp_did_not_start(said)
        if status == BAD_ARGUMENTS and (failure := kiro.refusal_to_start()):
            raise failure
        if output.error:
            self.turn.answered = True
            raise failures.from_text(output.error)
        if not self.turn.answered:
            raise failures.classify(said) or kiro.crash()

    def _fatal_denial(self) -> KiroError | None:
        config = self.launch.config
        fails = config.non_interactive_permissions == "fail" and config.permission_mode != "deny-all"
        return (
            failures.needs_a_person("Kiro wanted a tool that is not trusted") if fails and self.turn.denials else None
        )

    async def _settle_model(self) -> str:
        wanted, listed = self.launch.blueprint.model, []
        if wanted != AUTO_MODEL:
            with suppress(KiroError):
                listed = [model.id for model in await live_models(self.launch.site)]
        return settle_model(wanted, listed, self.launch.config, self.log.warn)

    def _give_up_resuming(self, reason: str) -> None:
        self._starting_afresh(reason)
        self._resume_id = None

    def _on_session(self, session_id: str) -> None:
        self.turn.session_id = session_id
        if self._resume_id and session_id != self._resume_id:
            self.log.warn(f"Kiro started a new session instead of resuming {self._resume_id}.")
        self._report_session(resumed=session_id == self._resume_id)

    async def _find_session(self) -> None:
        """Text names no session, so it is the one that has appeared since the run began."""
        if self._resume_id:
            self._on_session(self._resume_id)
            return
        after = await list_sessions(self.launch.site) or []
        new = [session_id for session_id in after if session_id not in (self._sessions_before or [])]
        if len(new) == 1:
            self._on_session(new[0])
        else:
            self.log.warn("This run's session cannot be told from others in the folder, so the next run starts afresh.")
