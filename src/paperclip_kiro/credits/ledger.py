"""Every run's credits and cost: the database, and the journal of turns that it does not have yet."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..contract.errors import KiroError
from ..contract.reports import timestamp
from ..database import BUSY_SECONDS, DamagedError, Database, inode_of
from . import repair
from .entry import Entry as Entry
from .entry import month_of as month_of
from .journal import Journal
from .pause import CoolDown, read_cool_down, write_cool_down
from .tables import ADDITIONS, COLUMNS, MIGRATIONS, SCALE, SUMS, TOTALLED, book, month_range

T = TypeVar("T")
Dimension = Literal["agent", "project", "task", "model", "day"]

# How long a run waits for the write lock. What it cannot book stays in the journal.
RUN_PATIENCE_SECONDS = 0.1
_REPAIR_SECONDS = 30

_USED = """SELECT coalesce((SELECT nano_credits FROM totals WHERE month = ?1 AND dimension = 'agent' AND name = ?2), 0)
    + (SELECT coalesce(sum(nano_guess), 0) FROM turns
       WHERE nano_guess > 0 AND agent_id = ?2 AND finished_at BETWEEN ?3 AND ?4)"""
_TAKEN = "SELECT sum(nano_credits) FROM turns WHERE finished_at > ? AND finished_at <= ? AND account = ?"
_REVISIONS = "SELECT turn_id, revision FROM turns WHERE turn_id IN (SELECT value FROM json_each(?))"
_LOWER_BOUNDS = """SELECT DISTINCT {} FROM runs WHERE company_id = coalesce(?, company_id)
    AND run_id IN (SELECT run_id FROM turns WHERE is_lower_bound AND finished_at BETWEEN ? AND ?)"""
_TYPICAL = """SELECT avg(nano_credits) FROM (
    SELECT nano_credits FROM runs WHERE rowid > (SELECT max(rowid) FROM runs) - 2000
    AND agent_id = ? AND nano_credits > 0 ORDER BY rowid DESC LIMIT 20)"""


@dataclass(frozen=True)
class Total:
    name: str
    runs: int
    metered: Decimal
    cost_usd: Decimal
    unmetered_runs: int
    unpriced_runs: int


@dataclass(frozen=True)
class View:
    """The database and the journal at one moment, with each turn in only one of them."""

    connection: sqlite3.Connection
    unbooked: list[Entry]
    revised: list[Entry]
    """Turns that are booked, and have late credits in the journal."""

    def used(self, agent_id: str, month: str) -> Decimal:
        """What the monthly limit counts. A turn under way counts for what Kiro has reported so far."""
        reported = (e for e in self.unbooked + self.revised if e.metered or not e.is_open)
        own = [entry for entry in reported if entry.agent_id == agent_id and month_of(entry.finished_at) == month]
        waiting = sum((entry.metered or 0) if entry.is_open else entry.counted for entry in own)
        replaced = self._booked("coalesce(nano_credits, nano_guess)", own)
        return self._amount(_USED, month, agent_id, *month_range(month)) + waiting - replaced

    def taken(self, account: str, since: datetime) -> Decimal:
        """The credits of the account's turns that have ended since then."""
        now = datetime.now(UTC)  # A clock that was set back leaves turns in the future.
        own = [entry for entry in self.unbooked + self.revised if entry.account == account]
        ended = [entry for entry in own if not entry.is_open and since < entry.finished_at <= now]
        waiting = sum(entry.metered or 0 for entry in ended) - self._booked("nano_credits", ended)
        return self._amount(_TAKEN, timestamp(since), timestamp(now), account) + waiting

    def claimed(self, account: str) -> Decimal:
        """What the account's turns that are under way can be expected to use."""
        return sum((max(e.guess, e.counted) for e in self.unbooked if e.account == account and e.is_open), Decimal(0))

    def _booked(self, amount: str, entries: list[Entry]) -> Decimal:
        query = f"SELECT sum({amount}) FROM turns WHERE turn_id = ?"
        return sum((self._amount(query, entry.turn_id) for entry in entries if entry in self.revised), Decimal(0))

    def _amount(self, query: str, *parameters: object) -> Decimal:
        return Decimal(self.connection.execute(query, parameters).fetchone()[0] or 0) / SCALE


class Ledger:
    """Methods block, and raise `KiroError` when the database cannot be used. A damaged one is replaced."""

    def __init__(self, state_dir: Path) -> None:
        self.journal = Journal(state_dir)
        self.news: list[str] = []
        """Warnings that wait for the caller's own thread, such as that of a repair."""
        self._database = Database.at(state_dir / "ledger.sqlite3", MIGRATIONS, ADDITIONS)

    def record(self, *entries: Entry, patience: float = BUSY_SECONDS) -> None:
        """On disk when this returns. An entry that is recorded twice counts once."""
        self.write(lambda connection: book(connection, entries), patience)

    def catch_up(self, patience: float = 0) -> list[Entry]:
        """Book what the dead have left, if the ledger lets us. Returns the entries still in the journal."""
        live, left = self.journal.read()
        entries = sorted(filter(None, left.values()), key=lambda entry: entry.finished_at)
        with suppress(KiroError):
            if entries:
                self.record(*entries, patience=patience)
            for page in left:
                self.journal.remove(page)
            return live
        return live + entries

    def look(self, question: Callable[[View], T], patience: float = 0) -> T:
        # The journal comes first: a turn that moves meanwhile is then seen twice, not missed.
        latest = {entry.turn_id: entry for entry in sorted(self.catch_up(patience), key=lambda entry: entry.revision)}

        def ask() -> T:
            with self._database.reading() as connection:
                view = View(connection, [], [])
                booked = dict(connection.execute(_REVISIONS, [json.dumps(list(latest))])) if latest else {}
                for entry in latest.values():
                    if entry.turn_id not in booked:
                        view.unbooked.append(entry)
                    elif booked[entry.turn_id] < entry.revision and not entry.is_open:
                        view.revised.append(entry)
                return question(view)

        return self._repairing(ask)

    def read(self, query: str, *parameters: object) -> list[Any]:
        return self._repairing(lambda: self._database.read(query, *parameters))

    def write(self, change: Callable[[sqlite3.Connection], T], patience: float = RUN_PATIENCE_SECONDS) -> T:
        def transact() -> T:
            with self._database.writing(patience) as connection:
                return change(connection)

        return self._repairing(transact)

    def credits_used(self, agent_id: str, month: str) -> Decimal:
        return self.look(lambda view: view.used(agent_id, month))

    def typical(self, agent_id: str) -> Decimal | None:
        """The mean credits of the agent's last 20 metered runs."""
        [(mean,)] = self.read(_TYPICAL, agent_id)
        return round(Decimal(mean) / SCALE, 4) if mean else None

    def totals(self, dimension: Dimension, month: str, company_id: str | None = None) -> list[Total]:
        self.catch_up(RUN_PATIENCE_SECONDS)
        order = "ORDER BY 1" if dimension == "day" else "ORDER BY 3 DESC, 1"
        if company_id is None and dimension in TOTALLED:
            kept = "SELECT name, runs, nano_credits, nano_usd, unmetered_runs, unpriced_runs FROM totals"
            rows = self.read(f"{kept} WHERE month = ? AND dimension = ? {order}", month, dimension)
        else:
            rows = self.read(
                f"SELECT {COLUMNS[dimension]}, {SUMS} FROM runs "
                f"WHERE finished_at BETWEEN ? AND ? AND company_id = coalesce(?, company_id) GROUP BY 1 {order}",
                *month_range(month),
                company_id,
            )
        return [Total(name, runs, used / SCALE, usd / SCALE, *gaps) for name, runs, used, usd, *gaps in rows]

    def lower_bounds(self, dimension: Dimension, month: str, company_id: str | None = None) -> set[str]:
        """The names of the totals that have a turn of which Kiro reported only a part."""
        query = _LOWER_BOUNDS.format(COLUMNS[dimension])
        return {name for (name,) in self.read(query, company_id, *month_range(month))}

    def cool_down(self, account: str) -> CoolDown | None:
        return self.look(lambda view: read_cool_down(view.connection, account))

    def set_cool_down(self, account: str, pause: CoolDown | None, patience: float = RUN_PATIENCE_SECONDS) -> None:
        self.write(lambda connection: write_cool_down(connection, account, pause), patience)

    def damage_reports(self) -> list[str]:
        return [repair.describe(kept) for kept in repair.damaged_files(self._database.path.parent)]

    def _repairing(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except DamagedError as damage:
            with self.journal.alone("repair", _REPAIR_SECONDS) as is_alone:
                if not is_alone:
                    raise
                if inode_of(self._database.path) == damage.inode:
                    self.news.append(repair.describe(repair.replace_damaged(self._database.path)))
        return work()
