"""The answers of `chat` that need no model: models, sessions and usage."""

import os
from datetime import UTC, datetime

from .. import models, stdio
from ..account import Account
from ..errors import RpcError
from ..stdio import Json
from ..store import Record, Store
from ..world import World


def list_models(world: World, *, as_json: bool) -> None:
    world.enter("models")
    rows = [_model_row(model) for model in world.scenario.models]
    if as_json:
        stdio.out_json({"models": rows, "default_model": models.DEFAULT_MODEL})
    else:  # the plain layout is not on record
        stdio.out("".join(f"{row['model_id']}\n" for row in rows))


def list_sessions(world: World, *, as_json: bool) -> None:
    world.enter("sessions")
    cwd = os.getcwd()
    records = [each for each in Store(world.home).newest_first() if os.path.realpath(each.cwd) == cwd]
    if as_json:
        stdio.out_json([{"cwd": cwd, "sessions": [_session_row(each) for each in records], "complete": True}])
        return
    stdio.err(f"\nChat sessions for {cwd}:\n\n")
    for record in records:
        age = int((datetime.now(UTC) - datetime.fromisoformat(record.updated_at)).total_seconds())
        details = f"{age} seconds ago | {record.title} | {2 * record.prompts} msgs | {record.engine}"
        stdio.err(f"Chat SessionId: {record.id}\n  {details}\n\n")
    stdio.err("To delete a session, use: kiro-cli chat --delete-session <SESSION_ID>\n")


def report_usage(world: World, engine: str) -> None:
    try:
        world.enter("usage")
    except RpcError as error:  # reported, but the exit code stays 0
        if engine == "classic":
            stdio.err(f"⚠️  Warning: Could not retrieve usage information from backend\nError: {error}\n")
        else:
            stdio.err(f"Failed to retrieve usage information: {error}\n")
        return
    account = Account(world)
    if engine == "classic":
        stdio.err(account.classic_report())
    else:
        stdio.out(account.v2_report() if world.scenario.at_least(2, 21, 4) else account.summary + "\n")


def _model_row(model: str) -> Json:
    return {
        "model_name": model,
        "description": models.description(model),
        "model_id": model,
        "context_window_tokens": 200_000 if "haiku" in model else 1_000_000,
        "rate_multiplier": models.rate_multiplier(model),
        "rate_unit": "Credit",
    }


def _session_row(record: Record) -> Json:
    return {
        "sessionId": record.id,
        "source": record.engine,
        "title": record.title,
        "updatedAt": record.updated_at,
        "messageCount": 2 * record.prompts,
    }
