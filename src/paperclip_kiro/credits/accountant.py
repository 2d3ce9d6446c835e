"""A turn's money: the balance around the turn, the limits before it, its page in the journal, and its bill."""

import asyncio
import itertools
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

import filelock  # noqa: F401  # Every turn needs it, so a worker loads it at its start and not in its first run.

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from ..contract.events import Warn
from ..database import BusyError
from ..files import state_dir
from .balance import Balance
from .bill import ASSUMED_CREDITS, Circumstances
from .bill import NOTHING_SPENT as NOTHING_SPENT
from .bill import Bill as Bill
from .entry import Entry, Outcome
from .journal import Page
from .ledger import RUN_PATIENCE_SECONDS, Ledger
from .limits import Limits, balance_too_late, in_light_of_balance
from .pause import CoolDown

ReadBalance = Callable[[], Awaitable[Balance | None]]
"""Gives None if Kiro has no balance to tell, and raises `TimeoutError` if it was not given the time."""

# For both reads together. The first matters more, and may take nearly all of it.
BALANCE_SECONDS = 4.8
_FIRST_READ_SECONDS = 4.0
# For a first read that a spending guard depends on.
GUARD_SECONDS = 15.0
_SLICE_SECONDS = 0.2
# The room is shared out by one turn at a time, and each needs about a millisecond.
_ROOM_LOCK_SECONDS = 5.0
# A turn that is over by then has gone to the disk with the ledger, and need not go twice.
_SYNC_AFTER_SECONDS = 0.2
_LONGEST_NAME_CHARS = 200
# Kiro's service did no work for a prompt that it turned away.
_TURNED_AWAY = (
    ErrorCode.NOT_LOGGED_IN,
    ErrorCode.ACCOUNT_BLOCKED,
    ErrorCode.QUOTA_EXHAUSTED,
    ErrorCode.THROTTLED,
    ErrorCode.SERVICE_FAULT,
    ErrorCode.BAD_MODEL,
    ErrorCode.BAD_HISTORY,
)


@dataclass(frozen=True)
class Spender:
    """Whose turn it is."""

    run_id: str
    agent_id: str
    agent_name: str = ""
    company_id: str = ""
    project_id: str = ""
    task_id: str = ""
    host: str = ""
    """Is `paperclip` if Paperclip is to be told the cost."""
    project_name: str = ""
    task_name: str = ""


@dataclass(frozen=True)
class Spending:
    """What a turn has used so far."""

    model: str
    prompt_sent: bool
    metered: Decimal | None
    is_lower_bound: bool = False


class Accountant:
    """`check_limits` and `begin` come before the prompt. `settle` always comes, and only `add_late` after it."""

    def __init__(self, spender: Spender, config: AgentConfig, warn: Warn) -> None:
        self._spender = Spender(**{name: _storable(text) for name, text in vars(spender).items()})
        self._config = config
        self._warn = warn
        self._ledger = Ledger(state_dir())
        self._page = Page(self._ledger.journal.folder)
        self._turn_id = uuid.uuid4().hex
        self._revisions = itertools.count()
        self._began = time.monotonic()
        self._closing_seconds = BALANCE_SECONDS
        self._limits: Limits | None = None
        self._circumstances = Circumstances(config.credit_price_usd)
        self._failure: KiroError | None = None
        self._duration_ms: int | None = None
        self._ended_at: datetime | None = None
        self._syncing: asyncio.TimerHandle | None = None

    async def check_limits(self, account: str, read_balance: ReadBalance) -> None:
        self._limits = limits = Limits(self._config, self._ledger, self._spender.agent_id, account)
        began, before = time.monotonic(), None
        try:
            before = await _within(GUARD_SECONDS if limits.guards_room else _FIRST_READ_SECONDS, read_balance)
        except TimeoutError:
            if limits.guards_room:
                raise balance_too_late() from None
        finally:
            self._closing_seconds -= min(time.monotonic() - began, _FIRST_READ_SECONDS)
        self._circumstances = replace(self._circumstances, before=before)
        await self._in_thread(lambda: self._admit(limits, before))

    def begin(self, model: str) -> None:
        """From here on, the turn is booked even if this process is killed. The prompt does not wait for the disk."""
        try:
            self._page.write(self._entry(Spending(model, True, None), "running"))
        except KiroError as error:
            self._warn(f"If this run is killed, its credits will not be counted. {error}")
        loop = asyncio.get_running_loop()
        self._syncing = loop.call_later(_SYNC_AFTER_SECONDS, loop.run_in_executor, None, self._page.sync)

    def note(self, spending: Spending) -> None:
        """Appends a line to an open file, and waits for no lock and no disk."""
        if self._page.is_running:
            with suppress(KiroError):
                self._page.write(self._entry(replace(spending, prompt_sent=True), "running"))

    async def read_closing_balance(self, read_balance: ReadBalance, prompt_sent: bool) -> None:
        """Its answer also flushes out any credits that Kiro sends after the turn's end."""
        self._ended_at = datetime.now(UTC)  # A balance read from now on may already show this turn.
        if prompt_sent or self._limits is None:
            with suppress(TimeoutError):
                self._circumstances = replace(
                    self._circumstances, after=await _within(self._closing_seconds, read_balance)
                )

    async def explain(self, failure: KiroError) -> KiroError:
        """The failure as the balance explains it. An exhausted quota starts the pause that prevents a storm."""
        if failure.retry_not_before:
            return failure  # One of our own limits, not news from Kiro.
        balance, now = self._balance, datetime.now(UTC)
        failure = in_light_of_balance(failure, balance, now)
        if failure.code is ErrorCode.QUOTA_EXHAUSTED and (limits := self._limits):
            try:
                await self._in_thread(
                    lambda: self._ledger.set_cool_down(limits.account, CoolDown.starting(now, balance))
                )
            except KiroError as error:
                self._warn(f"Later runs will not know that the quota is spent. {error}")
        return failure

    async def settle(self, spending: Spending, failure: KiroError | None = None) -> Bill:
        self._failure, self._duration_ms = failure, self._elapsed_ms()
        if self._syncing:
            self._syncing.cancel()
        await self._in_thread(lambda: self._book(self._page, lambda: self._take_room(spending)))
        return self.bill(spending)

    async def add_late(self, spending: Spending) -> None:
        """Credits that Kiro reported after the turn was settled. `spending` holds the new total."""
        page, entry = Page(self._ledger.journal.folder), self._entry(spending, self._outcome(spending))
        await self._in_thread(lambda: self._book(page, lambda: page.write(entry)))

    @property
    def _balance(self) -> Balance | None:
        return self._circumstances.after or self._circumstances.before

    async def _in_thread(self, work: Callable[[], None]) -> None:
        try:
            await asyncio.to_thread(work)
        finally:
            while self._ledger.news:
                self._warn(self._ledger.news.pop(0))

    def _admit(self, limits: Limits, before: Balance | None) -> None:
        with suppress(KiroError):  # The check of the limits reports it.
            self._circumstances = replace(self._circumstances, typical=self._ledger.typical(self._spender.agent_id))
        if not limits.guards_room:
            self._ledger.news += limits.check(before, datetime.now(UTC))
            self._page.prepare()
            return
        with self._ledger.journal.alone("room", _ROOM_LOCK_SECONDS):
            self._ledger.news += limits.check(before, datetime.now(UTC))
            with suppress(KiroError):  # `begin` reports it.
                self._page.write(self._entry(Spending("", True, None), "admitted"))

    def _take_room(self, spending: Spending) -> None:
        """Price the turn after those that ended before it, and let those that end after it see so."""
        with ExitStack() as lock:
            if spending.prompt_sent and self._look_at_room(spending):
                lock.enter_context(self._ledger.journal.alone("room", _ROOM_LOCK_SECONDS))
                self._look_at_room(spending)
            self._page.write(self._entry(spending, self._outcome(spending)))

    def _look_at_room(self, spending: Spending) -> bool:
        """Learn what other turns have taken. True if what is left may not do for all that are under way."""
        limits, before = self._limits, self._circumstances.before
        if not (limits and before):
            return False
        try:
            taken, claimed = self._ledger.look(
                lambda view: (view.taken(limits.account, before.read_at), view.claimed(limits.account))
            )
        except KiroError:
            return False
        self._circumstances = replace(self._circumstances, taken=taken)
        return bool(before.room and before.room < taken + claimed + (spending.metered or 0))

    def _book(self, page: Page, write_down: Callable[[], None]) -> None:
        """Either of the journal and the database is enough to keep the turn."""
        is_written = is_booked = False
        try:
            with suppress(KiroError):
                write_down()
                is_written = True
            assert page.entry
            self._ledger.record(page.entry, patience=RUN_PATIENCE_SECONDS)
            is_booked = True
        except KiroError as error:
            page.sync()
            if not is_written:
                self._ledger.news.append(f"This run is missing from the credit ledger. {error}")
            elif not isinstance(error, BusyError):
                self._ledger.news.append(f"This run waits in the journal until the ledger can be written. {error}")
        finally:
            page.close(is_booked=is_booked)

    def _outcome(self, spending: Spending) -> Outcome:
        if self._failure is None:
            return "succeeded"
        if self._failure.code is ErrorCode.CANCELLED:
            return "cancelled"
        return "failed" if spending.prompt_sent else "refused"

    def bill(self, spending: Spending) -> Bill:
        metered = spending.metered if spending.prompt_sent else Decimal(0)
        price, estimate = self._circumstances.price(metered), None
        if spending.prompt_sent and price.cost_usd is None:
            was_turned_away = self._failure is not None and self._failure.code in _TURNED_AWAY
            estimate = self._circumstances.estimate(metered, was_turned_away=was_turned_away)
        return Bill(metered, price, self._balance, spending.is_lower_bound, estimate)

    def _entry(self, spending: Spending, outcome: Outcome) -> Entry:
        spender, config, bill = self._spender, self._config, self.bill(spending)
        charge = bill.estimate or bill.price
        guess = bill.estimate.credits if bill.estimate and bill.metered is None else self._circumstances.typical
        return Entry(
            *(spender.run_id, spender.company_id, spender.agent_id, spender.project_id, spender.task_id),
            model=_storable(spending.model),
            billing_type=bill.price.billing_type,
            metered=bill.metered,
            cost_usd=bill.price.cost_usd,
            duration_ms=self._elapsed_ms() if self._duration_ms is None else self._duration_ms,
            finished_at=self._ended_at or datetime.now(UTC),
            turn_id=self._turn_id,
            revision=next(self._revisions),
            outcome=outcome,
            error_code=self._failure.code.value if self._failure else "",
            is_lower_bound=spending.is_lower_bound,
            account=self._limits.account if self._limits else "",
            guess=ASSUMED_CREDITS if guess is None else guess,
            charge_usd=(spender.host == "paperclip" and charge.amount_usd) or Decimal(0),
            charge_type=charge.billing_type,
            agent_name=spender.agent_name[:_LONGEST_NAME_CHARS],
            project_name=spender.project_name[:_LONGEST_NAME_CHARS],
            task_name=spender.task_name[:_LONGEST_NAME_CHARS],
            monthly_limit=config.monthly_credit_limit if self._limits else None,
            reserve=config.reserve_credits,
            allows_overage=config.allow_overage,
        )

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._began) * 1000)


async def _within(seconds: float, read_balance: ReadBalance) -> Balance | None:
    """The time is counted in slices, so that a stall of our own loop uses up only one, however long it lasts."""
    loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)
    timer: asyncio.TimerHandle | None = None

    def count_down(slices: int) -> None:
        nonlocal timer
        if slices > 0:
            timer = loop.call_later(_SLICE_SECONDS, count_down, slices - 1)
        else:
            limit.reschedule(loop.time())

    try:
        async with limit:
            count_down(round(seconds / _SLICE_SECONDS))
            return await read_balance()
    finally:
        if timer:
            timer.cancel()


def _storable(text: str) -> str:
    """SQLite refuses half of a surrogate pair, which JSON lets a host send."""
    return text.encode(errors="replace").decode()
