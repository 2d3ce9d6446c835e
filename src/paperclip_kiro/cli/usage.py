"""`usage`: the plan's balance from Kiro, and the credits from the ledger."""

import asyncio
import re
from datetime import UTC, datetime
from pathlib import Path

from rich.table import Table
from rich.text import Text

from ..contract.errors import KiroError
from ..contract.loose import Json
from ..contract.request import AgentContext
from ..credits.balance import Balance
from ..credits.ledger import Dimension, Ledger, Total, month_of
from ..credits.pace import Pace, pace_of
from ..files import state_dir
from ..kiro.account import balance_for
from ..transcript.redaction import printable
from .terminal import console, fail, failing_cleanly, print_json, read_agent_config, say

_BAR_WIDTH = 40


def show_usage(by: Dimension, month: str | None, config_file: Path | None, *, ask_kiro: bool, as_json: bool) -> None:
    now = datetime.now(UTC)
    month = month or month_of(now)
    if not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", month, re.A):
        fail(f"--month is {month}, and takes a month such as {month_of(now)}.", as_json=as_json)
    with failing_cleanly(as_json=as_json):
        context = AgentContext(config=read_agent_config(config_file))
        totals = Ledger(state_dir()).totals(by, month)
    balance, trouble = None, None
    try:
        balance = asyncio.run(balance_for(context)) if ask_kiro else None
    except KiroError as error:
        trouble = str(error)
    pace = pace_of(balance, now) if balance else None
    if as_json:
        plan = {"plan": balance and balance.to_json(), "planError": trouble, "pace": pace and pace.to_json()}
        print_json(plan | {"month": month, "by": by, "rows": [_row(total) for total in totals]})
        return
    if balance:
        _show_plan(balance, pace)
    elif trouble:
        say(f"The balance is unavailable. {trouble}\n", "yellow")
    _show_totals(totals, by, month)


def _show_plan(balance: Balance, pace: Pace | None) -> None:
    say(f"{balance}.", "bold")
    if balance.percent is not None:
        filled = round(min(balance.percent, 100) / 100 * _BAR_WIDTH)
        colour = "red" if balance.percent >= 100 else "yellow" if pace and pace.runs_out_on else "green"
        console.print(
            Text.assemble(("█" * filled, colour), ("░" * (_BAR_WIDTH - filled), "dim"), f" {balance.percent}%")
        )
    if pace:
        say(str(pace))
    say("")


def _show_totals(totals: list[Total], by: Dimension, month: str) -> None:
    if not totals:
        say(f"The ledger has no runs in {month}.")
        return
    table = Table(box=None, pad_edge=False, show_footer=True)
    table.add_column(by.capitalize(), f"All of {month}", overflow="fold")
    table.add_column("Runs", f"{sum(total.runs for total in totals):,}", justify="right")
    table.add_column("Credits", f"{sum(total.metered for total in totals):,.2f}", justify="right")
    table.add_column("Cost", f"${sum(total.cost_usd for total in totals):,.2f}", justify="right")
    for total in totals:
        name = printable(total.name) or "(none)"
        table.add_row(name, f"{total.runs:,}", f"{total.metered:,.2f}", f"${total.cost_usd:,.2f}")
    console.print(table)
    if unmetered := sum(total.unmetered_runs for total in totals):
        say(f"Runs for which Kiro reported no credits: {unmetered:,}.", "yellow")
    if unpriced := sum(total.unpriced_runs for total in totals):
        say(f"Runs whose cost is not known, and not counted: {unpriced:,}.", "yellow")


def _row(total: Total) -> Json:
    return {
        "name": total.name,
        "runs": total.runs,
        "credits": float(total.metered),
        "costUsd": float(total.cost_usd),
        "unmeteredRuns": total.unmetered_runs,
        "unpricedRuns": total.unpriced_runs,
    }
