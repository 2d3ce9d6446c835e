"""Whether the plan will last until it resets."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

from ..contract.loose import Json
from .balance import Balance, show

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Pace:
    per_day: Decimal
    projected: Decimal
    """The credits used by the reset, at this rate."""
    runs_out_on: date | None

    def __str__(self) -> str:
        end = f"the plan runs out on {self.runs_out_on}" if self.runs_out_on else "the plan lasts"
        return f"At {show(self.per_day, 1)} credits a day, {end}: {self.projected:,.0f} credits by the reset."

    def to_json(self) -> Json:
        return {
            "creditsPerDay": round(float(self.per_day), 2),
            "projectedCredits": round(float(self.projected), 2),
            "runsOutOn": self.runs_out_on.isoformat() if self.runs_out_on else None,
        }


def pace_of(balance: Balance, now: datetime) -> Pace | None:
    """Takes the cycle to be the month before the reset. None on its first day, which says too little."""
    resets_at = balance.resets_at
    if resets_at is None or resets_at <= now:
        return None
    days_in_cycle = (resets_at.replace(day=1) - _DAY).day
    days_left = Decimal((resets_at - now) / _DAY)
    if days_in_cycle - days_left < 1:
        return None
    per_day = balance.used / (days_in_cycle - days_left)
    runs_out_on = None
    if balance.room is not None and balance.room < per_day * days_left:
        runs_out_on = (now + float(balance.room / per_day) * _DAY).date()
    return Pace(per_day, balance.used + per_day * days_left, runs_out_on)
