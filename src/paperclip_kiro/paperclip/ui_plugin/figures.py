"""What `usage` knows, for one company, under the names that Paperclip shows."""

import asyncio
import calendar
import os
from contextlib import suppress
from datetime import date
from decimal import Decimal

from ...contract.config import AgentConfig
from ...contract.config_reader import read_config
from ...contract.errors import ErrorCode, KiroError
from ...contract.loose import Json, amount_at, dig, object_at, text_at
from ...contract.model import ADAPTER_TYPE
from ...contract.request import AgentContext
from ...credits.balance import Balance, Bonus
from ...credits.overview import overview
from ...kiro.account import balance_for
from ...launch.site import site_of
from ..api import Board, PaperclipError
from .install import USES_KEY_VARIABLE

_LIMITS = ("monthlyCreditLimit", "reserveCredits", "allowOverage")


async def plan_figures(board: Board, company_id: str, _params: object) -> Json:
    agents = await asyncio.to_thread(board.list_of, "companies", company_id, "agents", each="name")
    kiro_agents = [agent for agent in agents if agent.get("adapterType") == ADAPTER_TYPE]
    balance, error = await _own_balance(kiro_agents)
    figures = await asyncio.to_thread(_figures, board, company_id, kiro_agents, balance, error)
    names = {agent["id"]: agent["name"] for agent in agents}
    for row in figures["totals"]["agent"]:
        row["label"] = _name(row["name"], names, row["label"], "A former agent")
    for run in figures["runs"]:
        run["agentName"] = _name(run["agentId"], names, run["agentName"], "A former agent")
    at_work = {None, *(agent["id"] for agent in kiro_agents)}
    figures["stops"] = [
        stop | {"agentName": names.get(stop["agentId"])} for stop in figures["stops"] if stop["agentId"] in at_work
    ]
    return figures


async def page_figures(board: Board, company_id: str, params: object) -> Json:
    figures = await plan_figures(board, company_id, params)
    await asyncio.to_thread(_name_projects_and_tasks, board, company_id, figures)
    for row in figures["totals"]["model"]:
        row["label"] = row["label"] or "Kiro's default"
    return figures | {"days": _every_day(figures["month"], figures["totals"]["day"])}


async def _own_balance(agents: list[Json]) -> tuple[Balance | None, KiroError | None]:
    """Of the server user's Kiro. Neither, where the agents have a key or a command that only their runs are given."""
    configs = [object_at(agent, "adapterConfig") for agent in agents]
    are_apart = [
        dig(config, "env", "KIRO_API_KEY") or text_at(config, "command") not in ("", AgentConfig().command)
        for config in configs
    ]
    if os.environ.get(USES_KEY_VARIABLE) or (agents and all(are_apart)):
        return None, None
    try:
        return await balance_for(AgentContext()), None
    except KiroError as error:
        return None, error


def _figures(
    board: Board, company_id: str, agents: list[Json], balance: Balance | None, error: KiroError | None
) -> Json:
    configs = {agent["id"]: _limits_of(agent) for agent in agents}
    account = site_of(AgentContext()).account
    figures = overview(balance, error, company_id=company_id, account=account, configs=configs)
    if balance or any(stop["message"] == figures["planError"] for stop in figures["stops"]):
        return figures
    last = next((run for run in figures["runs"] if run["finishedAt"]), None)
    if last and last["errorCode"] == ErrorCode.NOT_LOGGED_IN:
        error = KiroError(ErrorCode.NOT_LOGGED_IN, "Kiro was not signed in at the last run", "Check its key or login.")
        return overview(None, error, company_id=company_id, configs=configs)
    if last and (seen := _balance_seen_by(board, last["runId"])):
        return overview(seen, company_id=company_id, configs=configs) | {"planSeenAt": last["finishedAt"]}
    return figures | {"planError": figures["planError"] or "It will show after the next run."}


def _limits_of(agent: Json) -> AgentConfig:
    config = object_at(agent, "adapterConfig")
    try:
        return read_config({key: config.get(key) for key in _LIMITS}, lambda _: None)
    except KiroError:
        return AgentConfig()  # Its runs say what is wrong.


def _balance_seen_by(board: Board, run_id: str) -> Balance | None:
    with suppress(PaperclipError):
        plan = object_at(board.call("GET", "heartbeat-runs", run_id), "resultJson", "kiroPlan")
        if (used := amount_at(plan, "used")) is not None:
            reset = date.fromisoformat(plan["reset"]) if plan.get("reset") else None
            bonus = Bonus(Decimal(0), amount_at(plan, "bonusLeft") or Decimal(0))
            return Balance(plan.get("tier"), used, amount_at(plan, "included"), reset, (bonus,))
    return None


def _name_projects_and_tasks(board: Board, company_id: str, figures: Json) -> None:
    projects = board.list_of("companies", company_id, "projects", each="name", query={"includeArchived": "true"})
    names = {"": "No project"} | {project["id"]: project["name"] for project in projects}
    for row in figures["totals"]["project"]:
        row["label"] = _name(row["name"], names, row["label"], "A former project")
    for run in figures["runs"]:
        run["taskName"] = run["taskId"] and _name(run["taskId"], {}, run["taskName"], "Its task")


def _name(identifier: str, names: dict[str, str], recorded: str | None, otherwise: str) -> str:
    """The ledger's own name for a thing is its id where it knows no other."""
    return names.get(identifier) or (recorded if recorded and recorded != identifier else otherwise)


def _every_day(month: str, used: list[Json]) -> list[Json]:
    by_day = {row["name"]: row["credits"] for row in used}
    length = calendar.monthrange(*map(int, month.split("-")))[1]
    days = (f"{month}-{number:02}" for number in range(1, length + 1))
    return [{"name": day, "credits": by_day.get(day, 0)} for day in days]
