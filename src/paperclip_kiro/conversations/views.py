"""Runs and sessions as a caller sees them. Every key is always there, null if it has no value yet."""

from datetime import datetime

from ..contract.loose import Json
from ..contract.reports import timestamp
from .records import Reply, Run, Session, now


def run_result(run: Run, session: Session) -> Json:
    return {
        "session": run.session,
        **_run_summary(run),
        "reply": _reply(run.reply) if run.reply else None,
        "nextAction": next_action(run, session),
    }


def session_summary(session: Session, latest: Run) -> Json:
    return {
        "session": session.name,
        "state": "closed" if session.closed else "busy" if latest.is_active else "idle",
        "model": session.settings.model,
        "effort": session.settings.effort,
        "authority": session.settings.authority,
        "createdAt": timestamp(session.created_at),
        "runCount": session.run_count,
        "latestRun": _run_summary(latest) | {"returned": latest.returned},
    }


def next_action(run: Run, session: Session) -> str:
    if run.is_active:
        return "wait"
    if session.closed:
        return "none"
    if run.status == "failed" and run.error:
        return "retry" if run.error.retryable else "fix"
    return "continue"


def _run_summary(run: Run) -> Json:
    elapsed = (run.finished_at or now()) - run.created_at
    return {
        "runId": run.id,
        "status": run.status,
        "phase": run.phase,
        "createdAt": timestamp(run.created_at),
        "promptedAt": _moment(run.prompted_at),
        "finishedAt": _moment(run.finished_at),
        "elapsedMs": max(round(elapsed.total_seconds() * 1000), 0),
        "resumed": run.resumed,
        "credits": run.credits,
        "error": run.error.to_json() if run.error else None,
    }


def _reply(reply: Reply) -> Json:
    retained = len(reply.text.encode())
    return {
        "text": reply.text,
        "originalBytes": reply.original_bytes,
        "retainedBytes": retained,
        "truncated": retained < reply.original_bytes,
    }


def _moment(moment: datetime | None) -> str | None:
    return timestamp(moment) if moment else None
