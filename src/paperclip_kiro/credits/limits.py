"""Whether a run may send its prompt. Kiro meters at the end of a turn, so limits stop later runs."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ..contract.config import AgentConfig
from ..contract.config_form import named
from ..contract.errors import ErrorCode, KiroError
from ..database import BusyError
from ..files import state_dir
from .balance import Balance, show
from .ledger import Ledger, View, month_of
from .pause import COOL_DOWN, CoolDown, read_cool_down

# When to try again after a refusal whose cause passes by itself.
_SOON = timedelta(minutes=5)
_MONTH_LONG_LIMIT = re.compile("monthly|overage", re.I)
QUOTA_REMEDY = "Wait for the reset, or add credits to the Kiro account."


@dataclass(frozen=True)
class _Standing:
    used: Decimal = Decimal(0)
    """By this agent, this month."""
    spoken_for: Decimal = Decimal(0)
    """The room that other runs have taken since the balance was read, or can be expected to take."""
    pause: CoolDown | None = None


@dataclass(frozen=True)
class Limits:
    config: AgentConfig
    ledger: Ledger
    agent_id: str
    account: str

    @property
    def guards_room(self) -> bool:
        return bool(self.config.reserve_credits) or not self.config.allow_overage

    def check(self, balance: Balance | None, now: datetime) -> list[str]:
        """Raise if a limit is reached. Return a warning for each one that could not be checked."""
        warnings = []
        try:
            standing = self.ledger.look(lambda view: self._standing(view, balance, now))
        except KiroError as error:
            if self.config.monthly_credit_limit:
                raise _unchecked_limit(error, now) from None
            standing = _Standing()
            warnings.append(f"The pause after a spent quota was not checked. {error}")
        self._check_monthly_limit(standing.used, now)
        if pause := _pause_in_force(self.ledger, self.account, standing.pause, balance, now):
            is_spent = balance and balance.is_exhausted and balance.coming_reset(now)
            raise _paused(pause, is_spent or pause.until)
        if balance and balance.room is not None:
            self._check_room(balance.room, standing.spoken_for, balance.coming_reset(now), now)
        elif self.guards_room and not balance:
            warnings.append(f"{_room_guards()} were not checked: Kiro did not report its balance.")
        return warnings

    def refusal(self, balance: Balance | None, now: datetime) -> KiroError | None:
        """Raises only if the ledger cannot be read."""
        try:
            self.check(balance, now)
        except KiroError as refusal:
            if refusal.code is ErrorCode.STORAGE:
                raise
            return refusal
        return None

    def _standing(self, view: View, balance: Balance | None, now: datetime) -> _Standing:
        used = view.used(self.agent_id, month_of(now)) if self.config.monthly_credit_limit else Decimal(0)
        spoken_for = Decimal(0)
        if balance and self.guards_room:
            spoken_for = view.taken(self.account, balance.read_at) + view.claimed(self.account)
        return _Standing(used, spoken_for, read_cool_down(view.connection, self.account))

    def _check_monthly_limit(self, used: Decimal, now: datetime) -> None:
        limit = self.config.monthly_credit_limit
        if limit and used >= limit:
            first_of_month = datetime(now.year, now.month, 1, tzinfo=UTC)
            raise KiroError(
                ErrorCode.CREDIT_LIMIT,
                f"The agent has used {show(used)} credits this month, and its limit is {show(limit, 4)}",
                f"Raise {named('monthlyCreditLimit')}, or wait for next month.",
                retry_not_before=(first_of_month + timedelta(days=32)).replace(day=1),
            )

    def _check_room(self, room: Decimal, spoken_for: Decimal, reset: datetime | None, now: datetime) -> None:
        reserve, retry = self.config.reserve_credits, reset or now + COOL_DOWN
        if room < reserve:
            cause = f"The account has {show(room)} credits left, and {named('reserveCredits')} keeps {show(reserve, 4)}"
            remedy = "Lower it, or wait for the plan to reset."
        elif room == 0 and not self.config.allow_overage:
            cause = f"The plan's credits are spent, and {named('allowOverage')} is off"
            remedy = "Turn it on, or wait for the plan to reset."
        elif spoken_for and (room - spoken_for < reserve or (room <= spoken_for and not self.config.allow_overage)):
            guard = named("reserveCredits" if reserve else "allowOverage")
            cause = f"The account has {show(room)} credits left, and other runs may use about {show(spoken_for)}"
            remedy, retry = f"Wait for them to end, or change {guard}.", now + _SOON
        else:
            return
        raise KiroError(ErrorCode.CREDIT_LIMIT, cause, remedy, retry_not_before=retry)


def why_stopped(config: AgentConfig, agent_id: str, account: str, balance: Balance | None) -> KiroError | None:
    """What a run of this agent would be refused with now. Blocks."""
    return Limits(config, Ledger(state_dir()), agent_id, account).refusal(balance, datetime.now(UTC))


def current_pause(account: str, balance: Balance | None) -> KiroError | None:
    """The pause after a spent quota, unless this balance lifts it. Blocks."""
    ledger = Ledger(state_dir())
    pause = _pause_in_force(ledger, account, ledger.cool_down(account), balance, datetime.now(UTC))
    return _paused(pause, pause.until) if pause else None


def in_light_of_balance(error: KiroError, balance: Balance | None, now: datetime) -> KiroError:
    """Kiro has called a spent plan "throttled", and only the balance tells the two apart."""
    is_exhausted = balance is not None and balance.is_exhausted
    if error.code is not ErrorCode.QUOTA_EXHAUSTED and not (error.code is ErrorCode.THROTTLED and is_exhausted):
        return error
    # An account in overage can also meet an hourly or daily limit, which passes by itself.
    lasts_the_month = is_exhausted or (balance and balance.room == 0 and _MONTH_LONG_LIMIT.search(error.cause))
    retry = (balance.coming_reset(now) if balance and lasts_the_month else None) or now + COOL_DOWN
    cause = f"{error.cause} {balance}" if balance else error.cause
    return KiroError(ErrorCode.QUOTA_EXHAUSTED, cause, QUOTA_REMEDY, retry_not_before=retry)


def balance_too_late() -> KiroError:
    return KiroError(
        ErrorCode.SERVICE_FAULT,
        f"Kiro's balance did not come in time, so {_room_guards()} could not be checked and no prompt was sent",
        "Try again. If it keeps happening, see what /usage shows in `kiro-cli chat`.",
    )


def _room_guards() -> str:
    return f"{named('reserveCredits')} and {named('allowOverage')}"


def _unchecked_limit(error: KiroError, now: datetime) -> KiroError:
    cause = f"{named('monthlyCreditLimit')} could not be checked, so no prompt was sent. {error.cause}"
    if isinstance(error, BusyError):
        return KiroError(ErrorCode.CREDIT_LIMIT, cause, error.remedy, retry_not_before=now + _SOON)
    return KiroError(error.code, cause, error.remedy)


def _pause_in_force(
    ledger: Ledger, account: str, stored: CoolDown | None, balance: Balance | None, now: datetime
) -> CoolDown | None:
    pause = stored and stored.as_of(now, balance)
    if pause != stored:
        with suppress(KiroError):  # The next look comes to the same result.
            ledger.set_cool_down(account, pause, patience=0)
    return pause


def _paused(pause: CoolDown, retry: datetime) -> KiroError:
    return KiroError(
        ErrorCode.QUOTA_EXHAUSTED,
        f"Kiro reported this account's quota as exhausted, so no prompt is sent before {pause.until:%H:%M} UTC",
        "The pause lifts sooner if you turn on overage or upgrade the plan, or if the plan resets.",
        retry_not_before=retry,
    )
