"""`doctor` and `models`."""

import asyncio
from pathlib import Path

import typer
from rich.table import Table
from rich.text import Text

from ..contract.model import ADAPTER_TYPE
from ..contract.request import AgentContext
from ..host import Host
from ..transcript.redaction import printable
from .terminal import console, fail, failing_cleanly, print_json, read_agent_config, say

_MARKS = {"info": ("ok", "green"), "warn": ("warn", "yellow"), "error": ("error", "red")}
_VERDICTS = {"pass": "green", "warn": "yellow", "fail": "red"}


def doctor(config_file: Path | None, *, as_json: bool) -> None:
    with failing_cleanly(as_json=as_json):
        context = AgentContext(config=read_agent_config(config_file))
    report = asyncio.run(Host().adapter(ADAPTER_TYPE).test_environment(context))
    if as_json:
        print_json(report.to_json())
    else:
        table = Table(box=None, show_header=False, pad_edge=False)
        for _ in range(3):
            table.add_column(overflow="fold")
        for check in report.checks:
            hint = (f"\n{check.hint}", "italic") if check.hint else ""
            table.add_row(Text(*_MARKS[check.level]), check.code, Text.assemble(check.message, hint))
        console.print(table)
        say(f"\nResult: {report.status}", f"bold {_VERDICTS[report.status]}")
    if report.status == "fail":
        raise typer.Exit(1)


def models(config_file: Path | None, *, as_json: bool) -> None:
    with failing_cleanly(as_json=as_json):
        context = AgentContext(config=read_agent_config(config_file))
    catalogue = asyncio.run(Host().adapter(ADAPTER_TYPE).refresh_models(context))
    if as_json:
        print_json([model.to_json() for model in catalogue])
    else:
        table = Table("Model", "Credits", "Context", "Description", box=None, pad_edge=False)
        for model in catalogue:
            multiplier = "" if model.credit_multiplier is None else f"{model.credit_multiplier:g}x"
            window = f"{model.context_window_tokens:,}" if model.context_window_tokens else ""
            table.add_row(printable(model.id), multiplier, window, printable(model.description or ""))
        console.print(table)
    if not all(model.live for model in catalogue):
        fail("That is the built-in list, which may not match your plan.")
