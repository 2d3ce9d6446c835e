"""Waking the tasks that a failure has stopped."""

from typing import Annotated

import typer

from .options import AsJson, Url

app = typer.Typer()


@app.command()
def resume(
    url: Url = None,
    agent: Annotated[str | None, typer.Option(help="An agent's id or name. Default: all.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Wake them without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Wake the tasks that a Kiro failure or a restart has stopped.

    It lists them, asks, and wakes those whose cause is gone. With --json it wakes them only if --yes is given.
    """
    from ..resume import resume

    resume(url, agent, yes=yes, as_json=as_json)
