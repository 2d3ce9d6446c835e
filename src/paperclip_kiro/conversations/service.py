"""What the nine tools do. Whatever they know comes from the store, so it does not matter which server is asked."""

import asyncio
import time

from ..contract.loose import Json
from ..contract.model import ADAPTER_TYPE
from ..contract.reports import ModelInfo, timestamp
from ..contract.request import AgentContext
from ..files import state_dir
from ..host import Host
from . import views
from .arguments import Arguments, Close, Delegate, Overview, Page, Start, Wait, WhichRun
from .options import Options
from .problems import Code, RefusedError
from .records import Run, Session, Settings
from .runner import POLL_SECONDS, Runner
from .settings import refuse_changes, refuse_missing, resolve_model, resolve_workspace
from .store import Store

SESSIONS_IN_OVERVIEW = 50


class Conversations:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._adapter = Host().adapter(ADAPTER_TYPE)
        self._store = Store(state_dir())
        self._used_here: set[str] = set()
        self.runner = Runner(self._adapter, self._store, options)

    async def delegate(self, call: Delegate) -> Json:
        return await self._wait_for(await self._start(call), call.wait_ms)

    async def start(self, call: Start) -> Json:
        run = await self._start(call)
        return {"runId": run.id, "summary": self._summary(self._session(run.session)), "nextAction": "wait"}

    async def wait(self, call: Wait) -> Json:
        return await self._wait_for(self._find_run(call), call.wait_ms)

    async def result(self, call: WhichRun) -> Json:
        return self._hand_over(self._find_run(call))

    async def cancel(self, call: WhichRun) -> Json:
        run = self._find_run(call)
        self._store.update_active(run.id, {"cancel_requested": True})
        return self._hand_over(self._run(run.id))

    async def close(self, call: Close) -> Json:
        self._store.close_session(self._session(call.session).name)
        return self._summary(self._session(call.session))

    async def status(self, call: Overview) -> Json:
        shown = [self._session(call.session)] if call.session else self._store.recent_sessions(SESSIONS_IN_OVERVIEW)
        return {
            "generatedAt": timestamp(),
            "sessionCount": self._store.session_count(),
            "activeRunCount": len(self._store.active_runs()),
            "sessions": [self._summary(session) for session in shown],
        }

    async def sessions(self, call: Page) -> Json:
        found = list(self._store.sessions_after(int(call.cursor or 0), call.limit + 1).items())
        page = found[: call.limit]
        return {
            "sessions": [self._summary(session) for _, session in page],
            "nextCursor": str(page[-1][0]) if len(found) > call.limit else None,
        }

    async def models(self, _call: Arguments) -> Json:
        catalogue = await self._catalogue()
        return {
            "models": [{"id": model.id, "creditMultiplier": model.credit_multiplier} for model in catalogue],
            "live": all(model.live for model in catalogue),
        }

    async def _start(self, call: Start) -> Run:
        session = self._store.session(call.session)
        given = call.model_dump(include=set(Settings.model_fields), exclude_none=True)
        if session is None:
            refuse_missing(given)
        if call.workspace is not None:
            given["workspace"] = resolve_workspace(call.workspace)
        if call.model and not (session and session.settings.model == call.model):
            given["model"] = resolve_model(call.model, await self._catalogue())
        session = session or Session(name=call.session, settings=Settings(**given))
        refuse_changes(session.settings, given)
        run = await self.runner.start(session, call.message)
        self._used_here.add(session.name)
        return run

    async def _wait_for(self, run: Run, wait_ms: int | None) -> Json:
        deadline = time.monotonic() + (self._options.wait_ms if wait_ms is None else wait_ms) / 1000
        while run.is_active and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, POLL_SECONDS))
            self.runner.mark_abandoned_runs()
            run = self._run(run.id)
        return self._hand_over(run)

    def _hand_over(self, run: Run) -> Json:
        if not (run.is_active or run.returned):
            self._store.mark_returned(run.id)
        reply = self.runner.unstored_replies.get(run.id, run.reply)
        return views.run_result(run.model_copy(update={"reply": reply}), self._session(run.session))

    def _find_run(self, call: WhichRun) -> Run:
        names = [self._session(call.session).name] if call.session else sorted(self._used_here)
        if call.run_id:
            return self._run(call.run_id, call.session)
        # An active run is always its session's latest, and is never marked as returned.
        match [run for run in map(self._store.latest_run, names) if not run.returned]:
            case [only]:
                return only
            case []:
                raise RefusedError(
                    Code.STALE_RUN_ID, "No run is active and no result is waiting. kiro_status shows the latest runId."
                )
            case several:
                raise RefusedError(Code.AMBIGUOUS_RUN, f"{len(several)} runs could be meant. Give session or runId.")

    def _run(self, run_id: str, session: str | None = None) -> Run:
        run = self._store.run(run_id)
        if run is None or session not in (None, run.session):
            raise RefusedError(
                Code.STALE_RUN_ID, "That run is unknown, forgotten or another session's. See kiro_status."
            )
        return run

    def _session(self, name: str) -> Session:
        if session := self._store.session(name):
            return session
        raise RefusedError(Code.UNKNOWN_SESSION, "No session has that name. kiro_sessions lists them.")

    def _summary(self, session: Session) -> Json:
        return views.session_summary(session, self._store.latest_run(session.name))

    async def _catalogue(self) -> list[ModelInfo]:
        return await self._adapter.list_models(AgentContext(config=self._options.base_config))
