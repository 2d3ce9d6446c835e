"""A turn's money: the balance around the turn, the limits before it, the price and the ledger after."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from ..contract.events import Warn
from ..contract.loose import Json
from ..files import state_dir
from .balance import Balance, as_float, show
from .ledger import Entry, Ledger
from .limits import Limits, in_light_of_balance
from .pricing import Price, price

# For both reads together. The first matters more, and may take nearly all of it.
BALANCE_SECONDS = 4.8
_FIRST_READ_SECONDS = 4.0

ReadBalance = Callable[[], Awaitable[Balance | None]]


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


@dataclass(frozen=True)
class Bill:
    metered: Decimal | None
    price: Price
    balance: Balance | None
    is_lower_bound: bool = False

    def to_json(self) -> Json:
        usage = {
            "credits": as_float(self.metered),
            "billableCredits": as_float(self.price.billable_credits),
            "costUsd": as_float(self.price.amount_usd),
            "estimated": self.price.estimated or self.is_lower_bound,
        }
        return {"kiroUsage": usage, "kiroPlan": self.balance.to_json() if self.balance else None}

    def __str__(self) -> str:
        used = "Kiro reported no credits for this run" if self.metered is None else f"{show(self.metered, 4)} credits"
        if self.is_lower_bound:
            used = f"At least {used}"
        if amount := self.price.amount_usd:
            used += f", {'about ' if self.price.estimated else ''}${show(amount, 4)}"
        elif self.metered and self.price.billing_type == "subscription_included":
            used += ", included in the plan"
        return f"{used}. {self.balance or 'The balance is unavailable'}."


NOTHING_SPENT = Bill(Decimal(0), Price("unknown"), None)


class Accountant:
    """`check_limits` comes before the prompt. `settle` always comes, and last."""

    def __init__(self, spender: Spender, config: AgentConfig, warn: Warn) -> None:
        self._spender = spender
        self._config = config
        self._warn = warn
        self._ledger = Ledger(state_dir())
        self._began = time.monotonic()
        self._seconds_left = BALANCE_SECONDS
        self._limits: Limits | None = None
        self._before: Balance | None = None
        self._after: Balance | None = None
        self._spending = Spending("", False, None)
        self._entry: Entry | None = None

    async def check_limits(self, account: str, read_balance: ReadBalance) -> None:
        self._limits = Limits(self._config, self._ledger, self._spender.agent_id, account)
        self._before = await self._read_balance(read_balance, _FIRST_READ_SECONDS)
        for warning in await asyncio.to_thread(self._limits.check, self._before, datetime.now(UTC)):
            self._warn(warning)

    async def begin(self, model: str) -> None:
        self.note(Spending(model, True, None))

    def note(self, spending: Spending) -> None:
        self._spending = spending

    async def add_late(self, spending: Spending) -> None:
        """Credits that Kiro reported after the turn was settled. `spending` holds the new total."""
        assert self._entry
        more = (spending.metered or Decimal(0)) - (self._spending.metered or 0)
        self.note(spending)
        await self._record(replace(self._entry, metered=more, cost_usd=None, duration_ms=0))

    async def read_closing_balance(self, read_balance: ReadBalance, prompt_sent: bool) -> None:
        """Its answer also flushes out any credits that Kiro sends after the turn's end."""
        if prompt_sent or self._limits is None:
            self._after = await self._read_balance(read_balance, self._seconds_left)

    async def explain(self, failure: KiroError) -> KiroError:
        """The failure as the balance explains it. An exhausted quota starts the pause that prevents a storm."""
        if failure.retry_not_before:
            return failure  # One of our own limits, not news from Kiro.
        balance, now = self._after or self._before, datetime.now(UTC)
        failure = in_light_of_balance(failure, balance, now)
        if failure.code is ErrorCode.QUOTA_EXHAUSTED and self._limits:
            try:
                await asyncio.to_thread(self._limits.start_cool_down, balance, now)
            except KiroError as error:
                self._warn(f"Later runs will not know that the quota is spent. {error}")
        return failure

    async def settle(self, spending: Spending, failure: KiroError | None = None) -> Bill:
        self.note(spending)
        metered = spending.metered if spending.prompt_sent else Decimal(0)
        cost = price(metered, self._before, self._after, self._config.credit_price_usd)
        spender = self._spender
        self._entry = Entry(
            run_id=spender.run_id,
            company_id=spender.company_id,
            agent_id=spender.agent_id,
            project_id=spender.project_id,
            task_id=spender.task_id,
            model=spending.model,
            billing_type=cost.billing_type,
            metered=metered,
            cost_usd=cost.cost_usd,
            duration_ms=round((time.monotonic() - self._began) * 1000),
            finished_at=datetime.now(UTC),
        )
        await self._record(self._entry)
        return Bill(metered, cost, self._after or self._before, spending.is_lower_bound)

    async def _record(self, entry: Entry) -> None:
        try:
            await asyncio.to_thread(self._ledger.record, entry)
        except KiroError as error:
            self._warn(f"This run is missing from the credit ledger. {error}")

    async def _read_balance(self, read_balance: ReadBalance, seconds: float) -> Balance | None:
        began, balance = time.monotonic(), None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                balance = await read_balance()
        self._seconds_left -= time.monotonic() - began
        return balance
