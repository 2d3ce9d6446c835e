"""The runs that this server owns: each is one heartbeat in a sandbox, and its ending in the store."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cachetools import LRUCache

from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import Json, dig
from ..contract.request import Agent, AgentContext, Controls, ExecutionContext, Runtime
from ..contract.result import ExecutionResult
from ..contract.session import SessionCodec
from ..host import Adapter
from ..launch.site import site_of
from .lease import Lease, abandoned_at, remove_folder
from .options import Options
from .problems import Code, RefusedError, report, report_fault
from .records import Reply, Run, Session, Status, now
from .sandbox import refuse_overlap, sandbox_for
from .store import Store

MOST_RUNS = 16
POLL_SECONDS = 0.1
_UNSTORED_REPLIES = 64
# A dead server's run is dated by its last renewal, which Kiro may have outlived by a moment.
_LOCK_SLACK_SECONDS = 5
_TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR")


@dataclass(frozen=True)
class _Job:
    session: Session
    message: str
    lease: Lease
    sandbox: Sequence[str]


class Runner:
    def __init__(self, adapter: Adapter, store: Store, options: Options) -> None:
        self._adapter = adapter
        self._store = store
        self._options = options
        self._site = site_of(AgentContext(config=options.base_config))
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        self.unstored_replies: LRUCache[str, Reply] = LRUCache(_UNSTORED_REPLIES)

    async def start(self, wanted: Session, message: str) -> Run:
        """The run goes on by itself, whatever becomes of the call that started it."""
        run = Run(id=f"run_{secrets.token_hex(8)}", session=wanted.name)
        with ExitStack() as undo:
            undo.callback(remove_folder, run.id)
            lease = Lease(run.id)
            undo.callback(lease.release)
            refuse_overlap(self._site, wanted.settings)
            sandbox = await sandbox_for(self._site, wanted.settings, lease.temp, "bwrap")
            # Nothing is awaited from here on, so a run that is admitted is also started.
            if len(self._tasks) >= MOST_RUNS or self._is_stopping:
                raise RefusedError(Code.TOO_MANY_RUNS, f"A server has {MOST_RUNS} runs at most. Wait for one to end.")
            session, previous = self._store.admit(wanted, run)
            undo.pop_all()
        if previous and previous.finished_at:
            _remove_stale_lock(self._site.kiro_home, session, previous.finished_at)
        task = asyncio.create_task(self._carry_out(_Job(session, message, lease, sandbox)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return run

    def mark_abandoned_runs(self) -> None:
        for run in self._store.active_runs():
            # An owner records the ending before it lets go, so look again once the lease is free.
            if (last_alive := abandoned_at(run.id)) and (current := self._store.run(run.id)) and current.is_active:
                error = report(Code.RUN_INTERRUPTED, run.id)
                ending = {"status": "interrupted", "finished_at": max(last_alive, run.created_at), "error": error}
                self._store.update_active(run.id, ending)
                remove_folder(run.id)

    async def stop(self) -> None:
        """End every run in order, so that its credits and its session are kept."""
        self._is_stopping = True
        await asyncio.gather(*self._tasks)

    async def _carry_out(self, job: _Job) -> None:
        run_id = job.lease.run_id
        try:
            result = await self._execute(job)
            self._store.update_active(run_id, self._ending(run_id, result), _session_changes(result))
        except KiroError as error:  # The ending is lost, so the run will be found abandoned.
            report(error.code, run_id)
        except Exception as fault:
            report_fault(fault, run_id)
        finally:
            job.lease.release()
            await asyncio.to_thread(remove_folder, run_id)

    async def _execute(self, job: _Job) -> ExecutionResult:
        session, lease = job.session, job.lease

        async def on_session(params: Json) -> None:
            resumed = _kiro_id(params) == _kiro_id(session.kiro_params)
            self._store.update_active(lease.run_id, {"prompted_at": now(), "resumed": resumed}, {"kiro_params": params})

        context = ExecutionContext(
            run_id=lease.run_id,
            agent=Agent(id=f"mcp:{session.name}", name=session.name),
            config=self._options.config_for(session.settings),
            runtime=Runtime(session_params=session.kiro_params),
            prompt=job.message,
            run_env=dict.fromkeys(_TEMP_VARIABLES, str(lease.temp.resolve())),
        )
        controls = Controls(on_session=on_session, sandbox=job.sandbox, keep_open=[lease.descriptor])
        heartbeat = asyncio.create_task(self._adapter.execute(context, controls))
        while not heartbeat.done():
            with suppress(KiroError, OSError):  # The next look may succeed, and Kiro must not be left unwatched.
                if self._is_stopping or self._is_cancelled(lease.run_id):
                    controls.cancel.set()
                lease.renew()
            await asyncio.wait([heartbeat], timeout=POLL_SECONDS)
        return heartbeat.result()

    def _is_cancelled(self, run_id: str) -> bool:
        run = self._store.run(run_id)
        return run is None or run.cancel_requested or not run.is_active

    def _ending(self, run_id: str, result: ExecutionResult) -> dict[str, object]:
        status, code = self._verdict(run_id, result)
        return {
            "status": status,
            "finished_at": now(),
            "credits": dig(result.result_json, "kiroUsage", "credits"),
            "reply": self._reply_to_store(run_id, result.summary) if result.summary else None,
            "error": report(code, run_id) if code else None,
        }

    def _verdict(self, run_id: str, result: ExecutionResult) -> tuple[Status, Code | ErrorCode | None]:
        if result.succeeded:
            return "completed", None
        code = ErrorCode(result.error_code or ErrorCode.UNCLASSIFIED)
        if code is not ErrorCode.CANCELLED:
            return "failed", code
        if self._is_stopping and not self._is_cancelled(run_id):
            return "interrupted", Code.RUN_INTERRUPTED
        return "cancelled", code

    def _reply_to_store(self, run_id: str, text: str) -> Reply:
        reply = Reply.of(text, self._options.max_reply_bytes)
        if self._options.store_replies:
            return reply
        self.unstored_replies[run_id] = reply
        return Reply.of(text, 0)


def _kiro_id(params: Json | None) -> str | None:
    return SessionCodec().display_id(params)


def _session_changes(result: ExecutionResult) -> Json:
    return {"kiro_params": result.session_params} if result.session_params or result.clear_session else {}


def _remove_stale_lock(kiro_home: Path, session: Session, last_run_ended: datetime) -> None:
    """A killed v2 leaves its lock, and never loads that session again. A newer lock is somebody else's."""
    if (kiro_id := _kiro_id(session.kiro_params)) and "/" not in kiro_id:
        lock = kiro_home / "sessions" / "cli" / f"{kiro_id}.lock"
        with suppress(OSError, ValueError):
            if lock.lstat().st_mtime <= last_run_ended.timestamp() + _LOCK_SLACK_SECONDS:
                lock.unlink()
