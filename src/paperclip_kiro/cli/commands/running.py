"""Running Kiro from a terminal."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Config

app = typer.Typer()


@app.command()
def run(
    prompt: Annotated[str | None, typer.Argument(help="Sent as it is. - reads standard input.")] = None,
    context: Annotated[Path | None, typer.Option(metavar="FILE", help="A Paperclip execution context.")] = None,
    config: Config = None,
    model: Annotated[str | None, typer.Option(help="Wins over the configuration's.")] = None,
    cwd: Annotated[Path | None, typer.Option(metavar="DIR", help="Where Kiro works. Default: here.")] = None,
    go_on: Annotated[bool, typer.Option("--continue", help="Resume the last run's session in that folder.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print acpx events, then the result, as JSON Lines.")] = False,
) -> None:
    """Run one heartbeat."""
    if not (prompt and prompt.strip()) and context is None:
        raise typer.BadParameter("Give a prompt, or --context.")
    from ..run import Request, run_once

    run_once(Request(prompt, context, config, model, cwd, go_on), as_json=as_json)


@app.command()
def demo() -> None:
    """Run two heartbeats on the built-in simulator."""
    from ..demo import run_demo

    run_demo()
