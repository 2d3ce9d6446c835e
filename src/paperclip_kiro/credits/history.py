"""Single runs, as `runs` and the Kiro page list them."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from ..contract.loose import Json
from ..contract.reports import timestamp
from ..files import state_dir
from .balance import as_float
from .entry import Entry
from .ledger import RUN_PATIENCE_SECONDS, Ledger, View

FIELDS = (
    *("runId", "companyId", "agentId", "agentName", "projectId", "projectName", "taskId", "taskName", "model"),
    *("outcome", "errorCode", "credits", "isLowerBound", "costUsd", "durationMs", "finishedAt"),
)
_FAILURES = ("failed", "refused", "interrupted")

# The first release kept no outcome. A run id that was executed twice shows that of its last turn.
_RUNS = """SELECT runs.run_id, company_id, runs.agent_id, coalesce(agent.name, ''),
    project_id, coalesce(project.name, ''), task_id, coalesce(task.name, ''), runs.model,
    coalesce(outcome, 'unknown'), nullif(error_code, ''), runs.nano_credits / 1e9,
    (SELECT max(is_lower_bound OR nano_credits IS NULL) FROM turns WHERE run_id = runs.run_id),
    runs.nano_usd / 1e9, runs.duration_ms, runs.finished_at
    FROM runs
    LEFT JOIN turns ON turns.rowid = (SELECT max(rowid) FROM turns WHERE run_id = runs.run_id)
    LEFT JOIN names AS agent ON agent.dimension = 'agent' AND agent.id = runs.agent_id
    LEFT JOIN names AS project ON project.dimension = 'project' AND project.id = project_id
    LEFT JOIN names AS task ON task.dimension = 'task' AND task.id = task_id
    WHERE {} ORDER BY runs.finished_at DESC LIMIT :limit"""
_CONDITIONS = {
    "run_id": "runs.run_id = :run_id",
    "company_id": "company_id = :company_id",
    "agent": """(runs.agent_id = :agent OR runs.agent_id IN
        (SELECT id FROM names WHERE dimension = 'agent' AND fold(name) = fold(:agent)))""",
    "since": "runs.finished_at >= :since",
    "until": "runs.finished_at < :until || 'U'",  # Past every time of that day, which goes on with a T.
    "failed": f"outcome IN {_FAILURES}",
    "error_code": "error_code = :error_code",
}


@dataclass(frozen=True)
class RunFilter:
    """What is None lets every run through. Days are UTC, and both count."""

    run_id: str | None = None
    company_id: str | None = None
    agent: str | None = None
    """Its id, or its name in any case."""
    since: date | None = None
    until: date | None = None
    failed: bool | None = None
    error_code: str | None = None

    def lets_through(self, entry: Entry) -> bool:
        return (
            self.run_id in (None, entry.run_id)
            and self.company_id in (None, entry.company_id)
            and (self.agent in (None, entry.agent_id) or str(self.agent).lower() == entry.agent_name.lower())
            and (self.since or date.min) <= entry.finished_at.date() <= (self.until or date.max)
            and (not self.failed or entry.outcome in _FAILURES)
            and self.error_code in (None, entry.error_code)
        )


def list_runs(ledger: Ledger, wanted: RunFilter, limit: int | None) -> list[Json]:
    """Those under way, then the newest first. Each has the keys in `FIELDS`."""
    given = {name: str(value) for name, value in vars(wanted).items() if value not in (None, False)}
    query = _RUNS.format(" AND ".join(_CONDITIONS[name] for name in given) or "true")

    def ask(view: View) -> list[Json]:
        view.connection.create_function("fold", 1, str.lower)  # SQLite's own knows only ASCII.
        rows = view.connection.execute(query, given | {"limit": -1 if limit is None else limit})
        unbooked = [e for e in view.unbooked if e.outcome != "admitted" and wanted.lets_through(e)]
        return [dict(zip(FIELDS, row, strict=True)) for row in (*map(_row, unbooked), *rows)]

    runs = sorted(ledger.look(ask, RUN_PATIENCE_SECONDS), key=lambda run: run["finishedAt"] or "~", reverse=True)
    return [run | {"isLowerBound": bool(run["isLowerBound"]) and run["credits"] is not None} for run in runs[:limit]]


def recorded_run(run_id: str) -> Json | None:
    """Blocks."""
    return next(iter(list_runs(Ledger(state_dir()), RunFilter(run_id=run_id), 1)), None)


def _row(entry: Entry) -> tuple[object, ...]:
    quiet_ms = round((datetime.now(UTC) - entry.finished_at).total_seconds() * 1000) if entry.is_open else 0
    return (
        *(entry.run_id, entry.company_id, entry.agent_id, entry.agent_name, entry.project_id, entry.project_name),
        *(entry.task_id, entry.task_name, entry.model, entry.outcome, entry.error_code or None),
        *(as_float(entry.metered), entry.is_lower_bound or entry.is_open, as_float(entry.cost_usd)),
        entry.duration_ms + max(quiet_ms, 0),
        None if entry.is_open else timestamp(entry.finished_at),
    )
