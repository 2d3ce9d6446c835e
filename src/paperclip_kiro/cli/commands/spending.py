"""Where the credits went."""

from enum import StrEnum
from typing import Annotated

import typer

from .options import AsJson, Config

app = typer.Typer()


class Grouping(StrEnum):
    AGENT = "agent"
    PROJECT = "project"
    MODEL = "model"
    DAY = "day"


@app.command()
def usage(
    by: Annotated[Grouping, typer.Option(help="What the table groups by.")] = Grouping.AGENT,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="A UTC month. Default: this one.")] = None,
    balance: Annotated[bool, typer.Option(help="Ask Kiro for the plan's balance.")] = True,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show the plan's balance, and where the credits went."""
    from ..usage import show_usage

    show_usage(by.value, month, config, ask_kiro=balance, as_json=as_json)
