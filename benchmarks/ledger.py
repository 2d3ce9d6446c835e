"""The limit check and the `usage` command, on a ledger of a million runs."""

import statistics
import time
from datetime import UTC, datetime
from decimal import Decimal

from paperclip_kiro.contract.config import AgentConfig
from paperclip_kiro.credits.ledger import Entry, Ledger
from paperclip_kiro.credits.limits import Limits

ROWS, BATCH = 1_000_000, 50_000


def fill(state_dir):
    """All in this month, which is the worst case: 200 agents, 50 projects, 20 models."""
    ledger, now = Ledger(state_dir), datetime.now(UTC)

    def entry(number):
        ids = (f"run-{number}", "company", f"agent-{number % 200}", f"project-{number % 50}", f"task-{number}")
        finished = now.replace(day=1 + number % now.day)
        spent = (f"model-{number % 20}", "credits", Decimal("0.1"), Decimal("0.002"), 1000, finished)
        return Entry(*ids, *spent, turn_id=f"{number:032}")  # In order, which fills the file sooner.

    for start in range(0, ROWS, BATCH):
        ledger.record(*map(entry, range(start, start + BATCH)))
    return ledger


def limit_check_ms(ledger):
    limits = Limits(AgentConfig(monthly_credit_limit=1_000_000), ledger, "agent-7", "account")
    return median_ms(lambda: limits.check(None, datetime.now(UTC)), 1000)


def median_ms(work, times):
    def once():
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(times))
