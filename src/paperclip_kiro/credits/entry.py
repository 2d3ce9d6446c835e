"""One turn, as the journal and the ledger keep it. It holds no prompt, reply or tool data."""

import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

Outcome = Literal["admitted", "running", "succeeded", "failed", "cancelled", "refused", "interrupted"]

_AMOUNTS = ("metered", "cost_usd", "guess", "charge_usd", "monthly_limit", "reserve")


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
    """For an open turn, when it was last heard of."""

    turn_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    revision: int = 0
    """A later revision of a turn replaces an earlier one. Any other changes nothing."""
    outcome: Outcome = "succeeded"
    error_code: str = ""
    is_lower_bound: bool = False
    account: str = ""
    guess: Decimal = Decimal(0)
    """What limits count in place of credits that are not known."""
    charge_usd: Decimal = Decimal(0)
    """What Paperclip is to hold for the turn: its cost, or else an estimate."""
    charge_type: str = ""

    agent_name: str = ""
    project_name: str = ""
    task_name: str = ""
    monthly_limit: Decimal | None = None
    """This and the next two are the agent's settings. None if the turn never came to its limits."""
    reserve: Decimal = Decimal(0)
    allows_overage: bool = True

    @property
    def is_open(self) -> bool:
        return self.outcome in ("admitted", "running")

    @property
    def counted(self) -> Decimal:
        return self.guess if self.metered is None else self.metered

    def to_line(self) -> bytes:
        return json.dumps(vars(self), default=str).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> "Entry | None":
        try:
            values = json.loads(line)
            values |= {name: Decimal(values[name]) for name in _AMOUNTS if values[name] is not None}
            return Entry(**values | {"finished_at": datetime.fromisoformat(values["finished_at"])})
        except (ValueError, TypeError, KeyError, ArithmeticError):
            return None


def month_of(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()[:7]
