"""The account's credits, as the structured answer and as the two `/usage` reports."""

from datetime import UTC, datetime, timedelta

from .stdio import Json
from .world import World

BONUS_DAYS_LEFT = 13
MANAGE_URL = "https://app.kiro.dev/account/usage"


class Account:
    def __init__(self, world: World) -> None:
        settings = world.scenario.account
        self.plan: str = settings.get("plan", "KIRO PRO")
        self.limit: float | None = settings.get("limit", 1000)
        self.reset: str = settings.get("reset") or _first_of_next_month()
        self.overages_enabled: bool = settings.get("overagesEnabled", False)
        self.overage_rate: float = settings.get("overageRate", 0.04)
        self.bonuses: list[Json] = [{"used": 0, "total": 500, **each} for each in settings.get("bonus", [])]
        metered = 0 if settings.get("lag") else world.state.total("credits")
        self.used: float = round(settings.get("used", 0) + self._spend_bonuses(metered), 2)

    def _spend_bonuses(self, amount: float) -> float:
        """Return the part of the amount that the bonuses do not cover."""
        for bonus in self.bonuses:
            share = min(amount, max(bonus["total"] - bonus["used"], 0))
            bonus["used"] = round(bonus["used"] + share, 2)
            amount -= share
        return amount

    @property
    def percentage(self) -> float:
        return 100 * self.used / self.limit if self.limit else 0

    @property
    def overage(self) -> float:
        if self.limit is None or not self.overages_enabled:
            return 0
        return round(max(self.used - self.limit, 0), 2)

    @property
    def summary(self) -> str:
        return f"Plan: {self.plan} | 1 usage breakdowns"

    def structured(self) -> Json:
        breakdown = {
            "resourceType": "CREDIT",
            "displayName": "Credits",
            "used": self.used,
            "limit": self.limit or 0,  # no recording shows this field for an account without a cap
            "percentage": int(self.percentage),
            "currentOverages": self.overage,
            "overageRate": self.overage_rate,
            "overageCharges": round(self.overage * self.overage_rate, 2),
            "currency": "USD",
            "hasLimit": self.limit is not None,
        }
        data = {
            "planName": self.plan,
            "billingCycleReset": self.reset,
            "overagesEnabled": self.overages_enabled,
            "isEnterprise": False,
            "overageCapable": True,
            "usageBreakdowns": [breakdown],
            "bonusCredits": [
                {"name": "Welcome bonus", **bonus, "daysUntilExpiry": BONUS_DAYS_LEFT} for bonus in self.bonuses
            ],
            "addOnCredits": [],
        }
        return {"success": True, "message": self.summary, "data": data}

    def v2_report(self) -> str:
        lines = [f"Estimated Usage | resets on {self.reset} | {self.plan}"]
        if self.bonuses:
            lines += ["Bonus credits", *(f"Welcome bonus: {_bonus_text(each)}" for each in self.bonuses)]
        if self.limit is None:
            lines.append(f"Credits ({self.used:.2f} used)")
        else:
            lines.append(f"Credits ({self.used:.2f} of {self.limit} covered in plan), {self.percentage:.1f}%")
        if self.overages_enabled:
            lines += ["Overages: Enabled", f"Overages credits: {self.overage:.2f} credits"]
        else:
            lines.append("Overages: Disabled")
        return "\n".join(lines) + "\n"

    def classic_report(self) -> str:
        lines = [f"{_bold('Estimated Usage')} | resets on {self.reset} | \x1b[38;5;141m{self.plan}\x1b[0m"]
        lines += [f"\n🎁 Bonus credits: {_bonus_text(each)}\n" for each in self.bonuses]
        if self.limit is None:
            lines.append(f"{_bold('Credits')} ({self.used:.2f} used)")
        else:  # classic stops counting at the plan size
            covered = min(self.used, self.limit)
            lines.append(f"{_bold('Credits')} ({covered:.2f} of {self.limit} covered in plan)")
            lines.append(f"{'█' * 80} {min(self.percentage, 100):.0f}%")
        if self.overages_enabled:
            lines.append(f"\nOverages: {_bold('Enabled')}  billed at ${self.overage_rate} per request")
            lines.append(f"Credits used: {self.overage:.2f}")
            lines.append(f"Est. cost: ${self.overage * self.overage_rate:.2f} USD")
        else:
            lines.append(f"\nOverages: {_bold('Disabled')}")
        lines.append(f"\nTo manage your plan or configure overages navigate to {MANAGE_URL}")
        return "\n".join(lines) + "\n"


def _bonus_text(bonus: Json) -> str:
    return f"{bonus['used']:.2f}/{bonus['total']} credits used, expires in {BONUS_DAYS_LEFT} days"


def _bold(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m"


def _first_of_next_month() -> str:
    return (datetime.now(UTC).replace(day=1) + timedelta(days=32)).strftime("%Y-%m-01")
