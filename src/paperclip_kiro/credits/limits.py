"""Whether a run may send its prompt. Kiro meters at the end of a turn, so limits stop later runs."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from .balance import Balance, show
from .ledger import CoolDown, Ledger, month_of

COOL_DOWN = timedelta(hours=1)
_MONTH_LONG_LIMIT = re.compile("monthly|overage", re.I)
QUOTA_REMEDY = "Wait for the reset, or add credits to the Kiro account."


@dataclass(frozen=True)
class Limits:
    config: AgentConfig
    ledger: Ledger
    agent_id: str
    account: str

    def check(self, balance: Balance | None, now: datetime) -> list[str]:
        """Raise if a limit is reached. Return a warning for each one that could not be checked."""
        warnings = []
        try:
            self._check_monthly_limit(now)
            self._check_cool_down(balance, now)
        except KiroError as error:
            if error.code is not ErrorCode.STORAGE:
                raise
            warnings.append(f"monthlyCreditLimit and the pause after a spent quota were not checked. {error}")
        if balance:
            self._check_room(balance, now)
        elif self.config.reserve_credits or not self.config.allow_overage:
            warnings.append("reserveCredits and allowOverage were not checked: Kiro did not report its balance.")
        return warnings

    def start_cool_down(self, balance: Balance | None, now: datetime) -> None:
        resets_at = _coming_reset(balance, now)
        until = min(now + COOL_DOWN, resets_at) if resets_at else now + COOL_DOWN
        pause = CoolDown(until, balance.room, balance.resets_on) if balance else CoolDown(until, None, None)
        self.ledger.start_cool_down(self.account, pause)

    def _check_monthly_limit(self, now: datetime) -> None:
        limit = self.config.monthly_credit_limit
        if limit and (used := self.ledger.credits_used(self.agent_id, month_of(now))) >= limit:
            first_of_month = datetime(now.year, now.month, 1, tzinfo=UTC)
            raise KiroError(
                ErrorCode.CREDIT_LIMIT,
                f"The agent has used {show(used)} credits this month, and its limit is {show(limit, 4)}",
                "Raise monthlyCreditLimit, or wait for next month.",
                retry_not_before=(first_of_month + timedelta(days=32)).replace(day=1),
            )

    def _check_cool_down(self, balance: Balance | None, now: datetime) -> None:
        pause = self.ledger.cool_down(self.account)
        if pause is None:
            return
        if now >= pause.until or (balance and _has_recovered(pause, balance)):
            self.ledger.end_cool_down(self.account)
            return
        raise KiroError(
            ErrorCode.QUOTA_EXHAUSTED,
            f"Kiro reported this account's quota as exhausted, so no prompt is sent before {pause.until:%H:%M} UTC",
            QUOTA_REMEDY,
            retry_not_before=(_coming_reset(balance, now) if balance and balance.is_exhausted else None) or pause.until,
        )

    def _check_room(self, balance: Balance, now: datetime) -> None:
        room, reserve = balance.room, self.config.reserve_credits
        if room is not None and room < reserve:
            cause = f"The account has {show(room)} credits left, and reserveCredits keeps {show(reserve, 4)}"
            remedy = "Lower reserveCredits, or wait for the plan to reset."
        elif room == 0 and not self.config.allow_overage:
            cause = "The plan's credits are spent, and allowOverage is off"
            remedy = "Turn allowOverage on, or wait for the plan to reset."
        else:
            return
        retry = _coming_reset(balance, now) or now + COOL_DOWN
        raise KiroError(ErrorCode.CREDIT_LIMIT, cause, remedy, retry_not_before=retry)


def in_light_of_balance(error: KiroError, balance: Balance | None, now: datetime) -> KiroError:
    """Kiro has called a spent plan "throttled", and only the balance tells the two apart."""
    is_exhausted = balance is not None and balance.is_exhausted
    if error.code is not ErrorCode.QUOTA_EXHAUSTED and not (error.code is ErrorCode.THROTTLED and is_exhausted):
        return error
    # An account in overage can also meet an hourly or daily limit, which passes by itself.
    lasts_the_month = is_exhausted or (balance and balance.room == 0 and _MONTH_LONG_LIMIT.search(error.cause))
    retry = (_coming_reset(balance, now) if lasts_the_month else None) or now + COOL_DOWN
    cause = f"{error.cause} {balance}" if balance else error.cause
    return KiroError(ErrorCode.QUOTA_EXHAUSTED, cause, QUOTA_REMEDY, retry_not_before=retry)


def _coming_reset(balance: Balance | None, now: datetime) -> datetime | None:
    return balance.resets_at if balance and balance.resets_at and balance.resets_at > now else None


def _has_recovered(pause: CoolDown, balance: Balance) -> bool:
    room_grew = pause.room is not None and balance.room is not None and balance.room > pause.room
    return room_grew or bool(pause.resets_on and balance.resets_on and balance.resets_on > pause.resets_on)
