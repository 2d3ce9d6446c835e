"""Every run's credits and cost, with running totals. It holds no prompt, reply or tool data."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from ..contract.reports import timestamp
from ..database import Database

Dimension = Literal["agent", "project", "model", "day"]

# Amounts are stored as whole billionths, so that SQLite adds them exactly.
_SCALE = Decimal(10**9)
_CENT = 10**7

_SCHEMA_V1 = (
    """CREATE TABLE runs (
        run_id TEXT PRIMARY KEY, company_id TEXT NOT NULL, agent_id TEXT NOT NULL,
        project_id TEXT NOT NULL, task_id TEXT NOT NULL, model TEXT NOT NULL, billing_type TEXT NOT NULL,
        nano_credits INTEGER, nano_usd INTEGER, duration_ms INTEGER NOT NULL, finished_at TEXT NOT NULL
    )""",
    """CREATE TABLE totals (
        month TEXT, dimension TEXT, name TEXT, runs INTEGER NOT NULL,
        nano_credits INTEGER NOT NULL, nano_usd INTEGER NOT NULL,
        unmetered_runs INTEGER NOT NULL, unpriced_runs INTEGER NOT NULL,
        PRIMARY KEY (month, dimension, name)
    ) WITHOUT ROWID""",
    "CREATE TABLE remainders (agent_id TEXT PRIMARY KEY, nano_usd INTEGER NOT NULL)",
    "CREATE TABLE cool_downs (account TEXT PRIMARY KEY, until TEXT NOT NULL, room TEXT, resets_on TEXT)",
)
# A host that executes one run id twice has spent twice, so the row grows.
_ADD_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    nano_credits = coalesce(nano_credits + excluded.nano_credits, nano_credits, excluded.nano_credits),
    nano_usd = coalesce(nano_usd + excluded.nano_usd, nano_usd, excluded.nano_usd),
    duration_ms = duration_ms + excluded.duration_ms, finished_at = excluded.finished_at"""
_ADD_TO_TOTAL = """INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    runs = runs + excluded.runs, nano_credits = nano_credits + excluded.nano_credits,
    nano_usd = nano_usd + excluded.nano_usd, unmetered_runs = unmetered_runs + excluded.unmetered_runs,
    unpriced_runs = unpriced_runs + excluded.unpriced_runs"""


@dataclass(frozen=True)
class Entry:
    run_id: str
    company_id: str
    agent_id: str
    project_id: str
    task_id: str
    model: str
    billing_type: str
    metered: Decimal | None
    cost_usd: Decimal | None
    duration_ms: int
    finished_at: datetime


@dataclass(frozen=True)
class Total:
    name: str
    runs: int
    metered: Decimal
    cost_usd: Decimal
    unmetered_runs: int
    unpriced_runs: int


@dataclass(frozen=True)
class CoolDown:
    """An exhausted quota, and the balance at the time."""

    until: datetime
    room: Decimal | None
    resets_on: date | None


def month_of(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m}"


class Ledger:
    """Methods block, and raise `KiroError` when the database cannot be used."""

    def __init__(self, state_dir: Path) -> None:
        self._database = Database.at(state_dir / "ledger.sqlite3", [_SCHEMA_V1])

    def record(self, *entries: Entry) -> None:
        """On disk when this returns."""
        with self._database.writing() as connection:
            for entry in entries:
                _record(connection, entry)

    def credits_used(self, agent_id: str, month: str) -> Decimal:
        query = "SELECT nano_credits FROM totals WHERE month = ? AND dimension = 'agent' AND name = ?"
        rows = self._database.read(query, month, agent_id)
        return rows[0][0] / _SCALE if rows else Decimal(0)

    def totals(self, dimension: Dimension, month: str) -> list[Total]:
        order = "name" if dimension == "day" else "nano_credits DESC, name"
        rows = self._database.read(
            "SELECT name, runs, nano_credits, nano_usd, unmetered_runs, unpriced_runs "
            f"FROM totals WHERE month = ? AND dimension = ? ORDER BY {order}",
            month,
            dimension,
        )
        return [Total(name, runs, used / _SCALE, usd / _SCALE, *gaps) for name, runs, used, usd, *gaps in rows]

    def take_whole_cents(self, agent_id: str, cost_usd: Decimal) -> int:
        """Add a cost to what the agent owes, and take out the whole cents. The rest waits for its next run."""
        with self._database.writing() as connection:
            row = connection.execute("SELECT nano_usd FROM remainders WHERE agent_id = ?", [agent_id]).fetchone()
            cents, remainder = divmod((row[0] if row else 0) + round(cost_usd * _SCALE), _CENT)
            connection.execute("REPLACE INTO remainders VALUES (?, ?)", [agent_id, remainder])
        return int(cents)

    def cool_down(self, account: str) -> CoolDown | None:
        rows = self._database.read("SELECT until, room, resets_on FROM cool_downs WHERE account = ?", account)
        if not rows:
            return None
        until, room, resets_on = rows[0]
        return CoolDown(
            datetime.fromisoformat(until),
            Decimal(room) if room else None,
            date.fromisoformat(resets_on) if resets_on else None,
        )

    def start_cool_down(self, account: str, pause: CoolDown) -> None:
        optional = [None if value is None else str(value) for value in (pause.room, pause.resets_on)]
        with self._database.writing() as connection:
            connection.execute(
                "REPLACE INTO cool_downs VALUES (?, ?, ?, ?)", [account, timestamp(pause.until), *optional]
            )

    def end_cool_down(self, account: str) -> None:
        with self._database.writing() as connection:
            connection.execute("DELETE FROM cool_downs WHERE account = ?", [account])


def _record(connection: sqlite3.Connection, entry: Entry) -> None:
    used, usd = (None if amount is None else round(amount * _SCALE) for amount in (entry.metered, entry.cost_usd))
    finished = timestamp(entry.finished_at)
    is_new = not connection.execute("SELECT 1 FROM runs WHERE run_id = ?", [entry.run_id]).fetchone()
    ids = (entry.run_id, entry.company_id, entry.agent_id, entry.project_id, entry.task_id)
    connection.execute(_ADD_RUN, (*ids, entry.model, entry.billing_type, used, usd, entry.duration_ms, finished))
    names = {"agent": entry.agent_id, "project": entry.project_id, "model": entry.model, "day": finished[:10]}
    amounts = (is_new, used or 0, usd or 0, used is None, usd is None and used != 0)
    connection.executemany(_ADD_TO_TOTAL, [(finished[:7], *name, *amounts) for name in names.items()])
