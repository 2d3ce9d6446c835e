"""One process and its session, from `initialize` to the point where a prompt is safe to send."""

import asyncio
from collections.abc import Awaitable, Callable

from ...contract.config import AUTO_MODEL
from ...contract.errors import ErrorCode, KiroError, config_error
from ...contract.loose import Json, dig, object_at
from ...launch.plan import Launch
from ...rpc import RpcError
from ...transcript.run_log import RunLog
from .. import failures
from ..lane import LOCK_RETRY_SECONDS
from ..models import settle_model
from ..turn import Turn
from .connection import Connection
from .dialects import V2, Dialect, dialect_for, set_option
from .listener import RunListener
from .session_state import SessionState

_PROOF_SECONDS = 3.0
_LATE_NEWS_SECONDS = 2.0
# Shares of the start-up time, so that giving up on one still leaves time to go on without it.
_LOAD_SHARE, _MCP_SHARE = 1 / 2, 1 / 3
_LONGEST_STARTUP_SECONDS = 90


class CannotResumeError(Exception):
    """The reason, for the log."""


class Session:
    def __init__(self, launch: Launch, log: RunLog, turn: Turn, keep_pace: Callable[[], Awaitable[None]]) -> None:
        self._launch = launch
        self._log = log
        self._capabilities: Json = {}
        self._startup_seconds = min(launch.config.startup_timeout_sec or float("inf"), _LONGEST_STARTUP_SECONDS)
        self.dialect: Dialect = V2()
        self.state = SessionState(launch.profile.name, log)
        self.listener = RunListener(launch.config, self.state, turn, log, keep_pace)
        # v3 refuses these flags, and is told the same over the wire.
        v2_flags = launch.agent_flags(launch.blueprint.model) if launch.route.engine == "v2" else []
        self.kiro = Connection(launch.command("acp", *launch.route.engine_flags, *v2_flags), self.listener)

    async def initialize(self) -> None:
        answer = await self.kiro.initialize()
        self.dialect = dialect_for(answer)
        self._capabilities = object_at(answer, "agentCapabilities")

    async def create(self) -> None:
        params = self._surroundings() | self.dialect.choose_agent(self._launch.profile.name)
        await self.kiro.request("session/new", params, self.state.on_opened)
        if not self.state.session_id:
            raise KiroError(ErrorCode.PROTOCOL, "Kiro opened a session without an id", "Update Kiro.")

    async def load(self, session_id: str) -> None:
        if not self._capabilities.get("loadSession"):
            raise CannotResumeError("Kiro does not offer to load sessions.")
        self.state.session_id = session_id
        seconds = self._startup_seconds * _LOAD_SHARE
        try:
            async with asyncio.timeout(seconds):
                await self._load_when_free()
        except TimeoutError:
            raise CannotResumeError(f"Kiro did not load it in {seconds:g} s.") from None
        except RpcError as error:
            if failures.from_rpc(error).code in (
                ErrorCode.NOT_LOGGED_IN,
                ErrorCode.THROTTLED,
                ErrorCode.SERVICE_FAULT,
            ):
                raise  # No fault of the session's, so it is worth keeping.
            raise CannotResumeError(failures.describe(error)) from None
        except KiroError as error:
            # A session that brings Kiro down would otherwise fail every run from now on.
            raise CannotResumeError(error.cause) from None
        if self.dialect.engine == "v3" and not self.state.has_history:
            raise CannotResumeError("Kiro did not know it, and made an empty one.")

    async def make_ready(self) -> str:
        """Returns the model that the turn will use."""
        self._check_capabilities()
        await self._ensure_agent()
        model = await self._ensure_model()
        if self.dialect.engine == "v3":
            await self._set_effort()
        await self._wait_for_mcp()
        return model

    def _surroundings(self) -> Json:
        params: Json = {
            "cwd": str(self._launch.site.cwd),
            "mcpServers": self._launch.servers.runtime_for_acp(),
        }
        if self._launch.additional_folders:
            params["additionalDirectories"] = list(self._launch.additional_folders)
        return params

    async def _load_when_free(self) -> None:
        params = {"sessionId": self.state.session_id, **self._surroundings()}
        for pause in (*LOCK_RETRY_SECONDS, None):
            try:
                await self.kiro.request("session/load", params, self.state.on_opened)
                return
            except RpcError as error:
                if pause is None or not failures.SESSION_LOCKED.search(failures.describe(error)):
                    raise
                await asyncio.sleep(pause)

    def _check_capabilities(self) -> None:
        """Only after the session is open: signed out, the launcher answers for either engine."""
        if (self._launch.route.engine, self.dialect.engine) == ("v3", "v2"):
            raise KiroError(
                ErrorCode.ENGINE_MISSING,
                "Kiro was asked for its v3 engine and started v2, which would ignore the profile's permissions",
                "Set agentEngine to v2.",
            )
        if self._launch.prompts.images and dig(self._capabilities, "promptCapabilities", "image") is not True:
            raise config_error("The prompt has images, and this Kiro takes none", "Update Kiro.")

    async def _ensure_agent(self) -> None:
        """Kiro runs its default agent, with other tools and no instructions, when it cannot load ours."""
        state, name = self.state, self._launch.profile.name
        if state.mode.current == name or await self._switch_mode(name):
            return
        if self.kiro.failure:
            raise self.kiro.failure
        reason = state.rejection or state.profile_error
        raise KiroError(
            ErrorCode.PROFILE_NOT_LOADED,
            f"Kiro did not load the agent's profile, and would have run {state.mode.current or 'its default agent'} "
            f"instead{f': {reason}' if reason else ''}",
            f"See what `kiro-cli agent validate --path {self._launch.profile_path}` says, and correct the source.",
        )

    async def _switch_mode(self, name: str) -> bool:
        state = self.state
        try:
            async with asyncio.timeout(_PROOF_SECONDS * 5):
                await self.kiro.request("session/set_mode", {"sessionId": state.session_id, "modeId": name})
        except (RpcError, TimeoutError):
            return False
        # v2 refuses a mode that it does not have. v3 says yes to anything.
        if self.dialect.engine == "v2" and name in state.mode.offered and state.rejection is None:
            return True
        await self.listener.until(lambda: state.mode.current == name or state.rejection is not None, _PROOF_SECONDS)
        return state.mode.current == name

    async def _ensure_model(self) -> str:
        state, wanted = self.state, self._launch.blueprint.model
        if wanted == AUTO_MODEL:
            return state.model.current or wanted
        if self.dialect.engine == "v3":
            await self.listener.until(lambda: state.model.offered, _PROOF_SECONDS)
        model = settle_model(wanted, state.model.offered, self._launch.config, self._log.warn)
        if model != wanted or (state.model.offered and state.model.current != model):
            await self.dialect.set_model(self.kiro, state, model)
        return model

    async def _set_effort(self) -> None:
        state, effort = self.state, self._launch.config.effort
        if effort is None:
            return
        if self._launch.blueprint.model != AUTO_MODEL:
            await self.listener.until(lambda: state.effort.offered, _LATE_NEWS_SECONDS)
        if effort not in state.effort.offered:
            self._log.warn(f"The effort {effort} is not used: Kiro does not offer it for this model.")
        elif effort != state.effort.current:
            await set_option(self.kiro, state, "effortLevel", effort)

    async def _wait_for_mcp(self) -> None:
        """v2 answers once its servers are up. v3 answers first."""
        state, seconds = self.state, self._startup_seconds * _MCP_SHARE
        expected, is_required = set(self._launch.servers.names), self._launch.blueprint.requires_mcp
        if self.dialect.engine == "v3":
            patience = seconds / 3 if is_required else min(_LATE_NEWS_SECONDS, seconds / 3)
            await self.listener.until(lambda: expected <= state.servers.keys(), patience)
            await self.listener.until(lambda: not state.servers_that_are("connecting"), seconds)
        if is_required and (unheard := sorted(expected - state.servers.keys())):
            self._log.warn(f"requireMcpStartup cannot be checked: Kiro says nothing of {', '.join(unheard)}.")
        for name in state.servers_that_are("connecting"):
            self._log.warn(f"The MCP server {name} is still connecting after {seconds:.3g} s.")
        down = state.servers_that_are("failed") + state.servers_that_are("connecting")
        if down and is_required:
            raise failures.mcp_did_not_start(", ".join(down))
