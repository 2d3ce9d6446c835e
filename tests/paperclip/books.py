"""Paperclip's bookkeeping, played around the real worker: as 2026.916.1 does it, and as later source reads."""

import itertools
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

LATER_CALLBACKS = ("onUsage", "getFreshSessionHandoff", "onExecutionPhase")


@dataclass(frozen=True)
class Event:
    billing_type: str
    usd: Decimal
    status: str = "reported"


class Books:
    def __init__(self, server, *, is_later):
        self.server, self.is_later = server, is_later
        self.events = []
        self._run_ids = {}
        self._numbers = itertools.count(1)
        server.routes["POST companies/company-1/cost-events"] = {}

    @property
    def usd(self):
        return sum(event.usd for event in self.events)

    @property
    def posted(self):
        return self.server.bodies("POST companies/company-1/cost-events")

    def start(self, worker, config=None, **fields):
        run_id = f"run-{next(self._numbers)}"
        self._store(run_id, status="running")
        call = worker.start(config, offers=LATER_CALLBACKS if self.is_later else (), run_id=run_id, **fields)
        self._run_ids[worker, call] = run_id
        return call

    def finish(self, worker, call):
        result = worker.result(call)
        self._book(worker, call, "failed" if result["exitCode"] else "succeeded", result)
        return result

    def run(self, worker, config=None, **fields):
        return self.finish(worker, self.start(worker, config, **fields))

    def close_without_result(self, worker, call, status="interrupted"):
        """As after a restart. A later server goes by the run's last receipt."""
        receipts = [receipt for (receipt,) in worker.told(call, "onUsage")]
        assert all(receipt["complete"] is True for receipt in receipts)
        self._book(worker, call, status, receipts[-1] if receipts else {})

    def _book(self, worker, call, status, result):
        usage = {"costUsd": result["costUsd"]} if result.get("costUsd") is not None else None
        ended = {"finishedAt": datetime.now(UTC).isoformat(), "resultJson": result.get("resultJson")}
        self._store(self._run_ids[worker, call], status=status, usageJson=usage, **ended)
        if event := (_later_event if self.is_later else _earlier_event)(result):
            self.events.append(event)

    def _store(self, run_id, **run):
        self.server.routes[f"GET heartbeat-runs/{run_id}"] = run


def _earlier_event(result):
    cents = 0 if result.get("billingType") == "subscription_included" else round((result.get("costUsd") or 0) * 100)
    return Event(result["billingType"], Decimal(cents) / 100) if cents else None


def _later_event(result):
    if result.get("executionRecovery", {}).get("providerWorkStarted") is False:
        return None
    assert result.get("usageComplete", True) is True, "The run would stay pending, and budgets would hold new work."
    assert result.get("costStatus", "reported") in ("reported", "estimated", "unpriced")
    assert re.fullmatch(r"\d+(\.\d{1,9})?", result.get("costUsdExact", "0"))
    assert (result.get("costUsd") or 0) >= 0
    billing_type, status = result.get("billingType", "unknown"), result.get("costStatus", "reported")
    if billing_type == "subscription_included":
        return Event(billing_type, Decimal(0), status)
    price = result.get("costUsdExact", result.get("costUsd"))
    assert price is not None, "An unpriced run puts a hard-stop budget at its limit."
    assert status != "unpriced"
    return Event(billing_type, Decimal(str(price)), status)
