"""The figures that `usage` prints and the Kiro page draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import Json
from ..contract.reports import timestamp
from ..files import state_dir
from .balance import Balance
from .history import RunFilter, list_runs
from .ledger import Dimension, Ledger, Total, month_of
from .limits import Limits, current_pause
from .pace import pace_of

# Failures to read the balance that would also fail a run.
_STOPS_RUNS = (ErrorCode.NOT_LOGGED_IN, ErrorCode.ACCOUNT_BLOCKED, ErrorCode.KIRO_MISSING)
_AGENTS = """SELECT agent_id, account, monthly_limit, reserve, allows_overage FROM agents
    WHERE company_id = coalesce(?, company_id)"""


@dataclass(frozen=True)
class _Agent:
    account: str
    config: AgentConfig


def overview(
    balance: Balance | None,
    balance_error: KiroError | None = None,
    *,
    company_id: str | None = None,
    month: str | None = None,
    by: Sequence[Dimension] = ("day", "agent", "project", "model"),
    recent: int = 20,
    account: str | None = None,
    configs: Mapping[str, AgentConfig] | None = None,
) -> Json:
    """Blocks. `account` is the one whose `balance` this is. The plan and its pace are the whole account's.

    An agent's limits are those of its last run, unless `configs` has today's.
    """
    ledger, now = Ledger(state_dir()), datetime.now(UTC)
    month = month or month_of(now)
    agents = _agents(ledger, company_id, account or "", configs or {})
    totals = {dimension: ledger.totals(dimension, month, company_id) for dimension in by or ("day",)}
    partial = {dimension: ledger.lower_bounds(dimension, month, company_id) for dimension in by}
    stops = list(_stops(ledger, agents, account, balance, now))
    if balance_error and balance_error.code in _STOPS_RUNS:
        stops.insert(0, _stop(balance_error))
    return {
        "month": month,
        "plan": balance and balance.to_json(),
        "planError": balance_error and str(balance_error),
        **_forecast(ledger, balance, now),
        "stops": stops,
        "totals": {each: _rows(ledger, each, totals[each], partial[each], agents) for each in by},
        "unknownRuns": sum(total.unmetered_runs for total in next(iter(totals.values()))),
        "runs": list_runs(ledger, RunFilter(company_id=company_id), recent) if recent else [],
        "warnings": _warnings(ledger, company_id),
    }


def _agents(
    ledger: Ledger, company_id: str | None, account: str, configs: Mapping[str, AgentConfig]
) -> dict[str, _Agent]:
    agents, plain = {}, AgentConfig()
    for agent_id, its_account, limit, reserve, allows_overage in ledger.read(_AGENTS, company_id):
        limits = {"monthly_credit_limit": Decimal(limit), "reserve_credits": Decimal(reserve)}
        agents[agent_id] = _Agent(its_account, plain.model_copy(update=limits | {"allow_overage": allows_overage}))
    for agent_id, config in configs.items():
        agents[agent_id] = _Agent(agents[agent_id].account if agent_id in agents else account, config)
    return agents


def _forecast(ledger: Ledger, balance: Balance | None, now: datetime) -> Json:
    pace = even = None
    if balance and balance.resets_at and (began_at := balance.cycle_began_at):
        days = [total for month in {month_of(began_at), month_of(now)} for total in ledger.totals("day", month)]
        pace = pace_of(balance, now, {date.fromisoformat(total.name): total.metered for total in days})
        even = round(float(balance.included / (balance.resets_at - began_at).days), 2) if balance.included else None
    return {"pace": pace and pace.to_json(), "forecast": pace and str(pace), "planCreditsPerDay": even}


def _stops(
    ledger: Ledger, agents: Mapping[str, _Agent], account: str | None, balance: Balance | None, now: datetime
) -> Iterator[Json]:
    def balance_of(its_account: str) -> Balance | None:
        return balance if account in (None, its_account) else None

    accounts = {agent.account for agent in agents.values()} | ({account} if account else set())
    pauses = [pause for each in sorted(accounts) if (pause := current_pause(each, balance_of(each)))]
    yield from map(_stop, pauses)
    if balance and balance.is_exhausted and not pauses:
        remedy = "Turn on overage or upgrade the plan, or wait for the reset."
        cause = "The plan's credits are spent, and the Kiro account has no overage"
        yield _stop(KiroError(ErrorCode.QUOTA_EXHAUSTED, cause, remedy, retry_not_before=balance.coming_reset(now)))
    names = _names(ledger, "agent")
    for agent_id, agent in agents.items():
        limits = Limits(agent.config, ledger, agent_id, agent.account)
        if agent.config.monthly_credit_limit or limits.guards_room:
            refusal = limits.refusal(balance_of(agent.account), now)
            if refusal and refusal.code is ErrorCode.CREDIT_LIMIT:
                yield _stop(refusal) | {"agentId": agent_id, "agentName": names.get(agent_id, agent_id)}


def _stop(error: KiroError) -> Json:
    until = error.retry_not_before and timestamp(error.retry_not_before)
    return {"code": error.code.value, "message": str(error), "until": until, "agentId": None, "agentName": None}


def _names(ledger: Ledger, dimension: Dimension) -> dict[str, str]:
    return dict(ledger.read("SELECT id, name FROM names WHERE dimension = ?", dimension))


def _rows(
    ledger: Ledger, dimension: Dimension, totals: list[Total], partial: set[str], agents: Mapping[str, _Agent]
) -> list[Json]:
    names = _names(ledger, dimension)
    limits = {agent_id: agent.config.monthly_credit_limit for agent_id, agent in agents.items()}
    return [
        {
            "name": total.name,
            "label": names.get(total.name, total.name),
            "runs": total.runs,
            "credits": float(total.metered),
            "limit": (dimension == "agent" and float(limits.get(total.name, 0))) or None,
            "costUsd": float(total.cost_usd),
            "unmeteredRuns": total.unmetered_runs,
            "unpricedRuns": total.unpriced_runs,
            "isLowerBound": total.name in partial or total.unmetered_runs > 0,
        }
        for total in totals
    ]


def _warnings(ledger: Ledger, company_id: str | None) -> list[str]:
    warnings = ledger.damage_reports()
    waiting = [entry for entry in ledger.catch_up() if not entry.is_open and company_id in (None, entry.company_id)]
    if waiting:
        warnings.append(
            f"Runs that wait in the journal until the ledger can be written: {len(waiting):,}. "
            "Limits count them, and these totals do not."
        )
    return warnings
