"""The ledger's tables, and how a turn is booked in them."""

import sqlite3
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from ..contract.reports import timestamp
from .entry import Entry

# Amounts are stored as whole billionths, so that SQLite adds them exactly.
SCALE = Decimal(10**9)
# Credits or dollars of one turn. Thousands of these still fit SQLite's integers.
_LARGEST_AMOUNT = Decimal(10**6)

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
MIGRATIONS = [_SCHEMA_V1]
# The first release fills its tables by position, and may still be running. So they get no new column.
ADDITIONS = {
    "turns": """CREATE TABLE turns (
        turn_id TEXT PRIMARY KEY, revision INTEGER NOT NULL, run_id TEXT NOT NULL, agent_id TEXT NOT NULL,
        account TEXT NOT NULL, model TEXT NOT NULL, outcome TEXT NOT NULL, error_code TEXT NOT NULL,
        is_lower_bound INTEGER NOT NULL, nano_credits INTEGER, nano_usd INTEGER, nano_guess INTEGER NOT NULL,
        nano_charge INTEGER NOT NULL, duration_ms INTEGER NOT NULL, finished_at TEXT NOT NULL
    )""",
    "agents": """CREATE TABLE agents (
        agent_id TEXT PRIMARY KEY, company_id TEXT NOT NULL, account TEXT NOT NULL,
        monthly_limit TEXT NOT NULL, reserve TEXT NOT NULL, allows_overage INTEGER NOT NULL
    )""",
    "names": "CREATE TABLE names (dimension TEXT, id TEXT, name TEXT NOT NULL, PRIMARY KEY (dimension, id))",
    "charges": """CREATE TABLE charges (
        agent_id TEXT, run_id TEXT, nano_usd INTEGER NOT NULL, billing_type TEXT NOT NULL, estimated INTEGER NOT NULL,
        PRIMARY KEY (agent_id, run_id)
    )""",
    "cool_down_overage": "CREATE TABLE cool_down_overage (account TEXT PRIMARY KEY, until TEXT, was_on INTEGER)",
    "runs_by_time": "CREATE INDEX runs_by_time ON runs (finished_at)",
    "turns_by_run": "CREATE INDEX turns_by_run ON turns (run_id)",
    "turns_by_time": "CREATE INDEX turns_by_time ON turns (finished_at)",
    "guesses": "CREATE INDEX guesses ON turns (agent_id, finished_at, nano_guess) WHERE nano_guess > 0",
    "lower_bounds": "CREATE INDEX lower_bounds ON turns (finished_at, run_id) WHERE is_lower_bound",
}

# A host that executes one run id twice has spent twice, so the row grows.
_ADD_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    nano_credits = coalesce(nano_credits + excluded.nano_credits, nano_credits, excluded.nano_credits),
    nano_usd = coalesce(nano_usd + excluded.nano_usd, nano_usd, excluded.nano_usd),
    billing_type = excluded.billing_type, duration_ms = duration_ms + excluded.duration_ms,
    finished_at = excluded.finished_at"""
_ADD_TO_TOTAL = """INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    runs = runs + excluded.runs, nano_credits = nano_credits + excluded.nano_credits,
    nano_usd = nano_usd + excluded.nano_usd, unmetered_runs = unmetered_runs + excluded.unmetered_runs,
    unpriced_runs = unpriced_runs + excluded.unpriced_runs"""
_ADD_CHARGE = """INSERT INTO charges VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    nano_usd = nano_usd + excluded.nano_usd, billing_type = excluded.billing_type, estimated = excluded.estimated"""
_SET_NAME = "INSERT INTO names VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET name = excluded.name"
_SET_AGENT = """INSERT INTO agents VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    company_id = excluded.company_id, account = excluded.account, monthly_limit = excluded.monthly_limit,
    reserve = excluded.reserve, allows_overage = excluded.allows_overage"""
_BOOKED = """SELECT nano_credits, nano_usd, nano_charge, duration_ms, revision, model, finished_at
    FROM turns WHERE turn_id = ?"""

# The columns of a row of `totals`, from rows of `runs`.
SUMS = """count(*), coalesce(sum(nano_credits), 0), coalesce(sum(nano_usd), 0),
    sum(nano_credits IS NULL), sum(nano_usd IS NULL AND nano_credits IS NOT 0)"""
COLUMNS = {
    "agent": "agent_id",
    "project": "project_id",
    "task": "task_id",
    "model": "model",
    "day": "substr(finished_at, 1, 10)",
}
TOTALLED = ("agent", "project", "model", "day")


class _Booking(NamedTuple):
    used: int | None
    usd: int | None
    charge: int
    duration_ms: int

    @property
    def sums(self) -> tuple[int, int, int, int]:
        return self.used or 0, self.usd or 0, self.used is None, self.usd is None and self.used != 0


def nano(amount: Decimal) -> int:
    return round(min(amount, _LARGEST_AMOUNT) * SCALE)


def month_range(month: str) -> tuple[str, str]:
    """Two texts that every time of the month lies between."""
    return f"{month}-01", f"{month}-32"


def book(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    for entry in entries:
        _book(connection, entry)


def _book(connection: sqlite3.Connection, entry: Entry) -> None:
    """Adds what is new in the entry: all of it, what a later revision changes, or nothing."""
    used, usd = (None if amount is None else nano(amount) for amount in (entry.metered, entry.cost_usd))
    new, old = _Booking(used, usd, nano(entry.charge_usd), entry.duration_ms), _Booking(0, 0, 0, 0)
    model, finished = entry.model, timestamp(entry.finished_at)
    if row := connection.execute(_BOOKED, [entry.turn_id]).fetchone():
        # The turn stays under the model and the day that it was first booked for.
        old, (revision, model, finished) = _Booking(*row[:4]), row[4:]
        if revision >= entry.revision:
            return
        new = new._replace(used=old.used if used is None else used, usd=old.usd if usd is None else usd)
    about = (entry.run_id, entry.agent_id, entry.account, model, entry.outcome, entry.error_code, entry.is_lower_bound)
    amounts = (new.used, new.usd, nano(entry.guess) if new.used is None else 0, new.charge, new.duration_ms)
    turn = (entry.turn_id, entry.revision, *about, *amounts, finished)
    connection.execute(f"REPLACE INTO turns VALUES ({', '.join('?' * len(turn))})", turn)
    _add_to_run(connection, entry, model, finished, old, new)
    if new.charge != old.charge:
        charge = (entry.agent_id, entry.run_id, new.charge - old.charge, entry.charge_type, usd is None)
        connection.execute(_ADD_CHARGE, charge)
    _remember_names_and_limits(connection, entry)


def _add_to_run(
    connection: sqlite3.Connection, entry: Entry, model: str, finished: str, old: _Booking, new: _Booking
) -> None:
    is_new = not connection.execute("SELECT 1 FROM runs WHERE run_id = ?", [entry.run_id]).fetchone()
    more = [now - before for now, before in zip(new.sums, old.sums, strict=True)]
    used, usd = (None if new.used is None else more[0]), (None if new.usd is None else more[1])
    ids = (entry.run_id, entry.company_id, entry.agent_id, entry.project_id, entry.task_id)
    duration_ms = new.duration_ms - old.duration_ms
    connection.execute(_ADD_RUN, (*ids, model, entry.billing_type, used, usd, duration_ms, finished))
    names = zip(TOTALLED, (entry.agent_id, entry.project_id, model, finished[:10]), strict=True)
    connection.executemany(_ADD_TO_TOTAL, [(finished[:7], *name, is_new, *more) for name in names])


def _remember_names_and_limits(connection: sqlite3.Connection, entry: Entry) -> None:
    names = (
        ("agent", entry.agent_id, entry.agent_name),
        ("project", entry.project_id, entry.project_name),
        ("task", entry.task_id, entry.task_name),
    )
    connection.executemany(_SET_NAME, [row for row in names if all(row)])
    if entry.monthly_limit is not None:
        limits = (str(entry.monthly_limit), str(entry.reserve), entry.allows_overage)
        connection.execute(_SET_AGENT, (entry.agent_id, entry.company_id, entry.account, *limits))
