"""The commands and their options. Each imports its work when it is called, which keeps `--help` quick."""

import atexit
import gc
import io
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="An agent's configuration, as JSON.")]
Url = Annotated[str | None, typer.Option(help="The server. Default: $PAPERCLIP_API_URL or http://127.0.0.1:3100.")]


class Grouping(StrEnum):
    AGENT = "agent"
    PROJECT = "project"
    MODEL = "model"
    DAY = "day"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"paperclip-kiro {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run Kiro CLI agents from Paperclip."""


@app.command()
def install(
    url: Url = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Where the shim goes. Default: the state folder.")
    ] = None,
    register: Annotated[bool, typer.Option(help="Register the shim with the running server.")] = True,
    as_json: AsJson = False,
) -> None:
    """Install the adapter into Paperclip, or upgrade it.

    A server that asks for a login needs a board token in PAPERCLIP_BOARD_TOKEN.
    """
    from . import server

    server.install(url, folder, register=register, as_json=as_json)


@app.command()
def uninstall(
    url: Url = None,
    force: Annotated[bool, typer.Option("--force", help="Even if agents still use it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the adapter from Paperclip. The ledger stays."""
    from . import server

    server.uninstall(url, force=force, as_json=as_json)


@app.command()
def migrate(
    url: Url = None,
    company: Annotated[str | None, typer.Option(help="A company's id or name. Default: all.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Carry the plan out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Move kiro_local agents to kiro_acp."""
    from . import server

    server.migrate(url, company, apply=apply, as_json=as_json)


@app.command()
def run(
    prompt: Annotated[str | None, typer.Argument(help="Sent as it is. - reads standard input.")] = None,
    context: Annotated[Path | None, typer.Option(metavar="FILE", help="A Paperclip execution context.")] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print acpx events, then the result, as JSON Lines.")] = False,
) -> None:
    """Run one heartbeat."""
    if not (prompt and prompt.strip()) and context is None:
        raise typer.BadParameter("Give a prompt, or --context.")
    from .run import run_once

    run_once(prompt, context, config, as_json=as_json)


@app.command()
def demo() -> None:
    """Run two heartbeats on the built-in simulator."""
    from .demo import run_demo

    run_demo()


@app.command()
def doctor(config: Config = None, as_json: AsJson = False) -> None:
    """Check that an agent could run. Spends no credits."""
    from . import checks

    checks.doctor(config, as_json=as_json)


@app.command()
def models(config: Config = None, as_json: AsJson = False) -> None:
    """List Kiro's models and their credit multipliers."""
    from . import checks

    checks.models(config, as_json=as_json)


@app.command()
def usage(
    by: Annotated[Grouping, typer.Option(help="What the table groups by.")] = Grouping.AGENT,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="A UTC month. Default: this one.")] = None,
    balance: Annotated[bool, typer.Option(help="Ask Kiro for the plan's balance.")] = True,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show the plan's balance, and where the credits went."""
    from .usage import show_usage

    show_usage(by.value, month, config, ask_kiro=balance, as_json=as_json)


@app.command()
def mcp(
    config: Config = None,
    wait_ms: Annotated[int, typer.Option(min=0, max=60_000, help="The wait of a call that gives no waitMs.")] = 10_000,
    max_reply_bytes: Annotated[int, typer.Option(min=1, max=1_048_576, help="Longer replies are cut.")] = 262_144,
    store_replies: Annotated[bool, typer.Option(help="Keep replies in the state folder.")] = True,
) -> None:
    """Serve named Kiro conversations to an MCP client, over stdio."""
    from .mcp import serve_conversations

    serve_conversations(config, wait_ms, max_reply_bytes, store_replies=store_replies)


def main() -> None:
    # Imports make many objects and no garbage. Searching them, then and at exit, slows a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # For a terminal that is not UTF-8.
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr)
    app(prog_name="paperclip-kiro")
