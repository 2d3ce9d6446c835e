"""Serving an MCP client."""

from typing import Annotated

import typer

from .options import Config

app = typer.Typer()


@app.command()
def mcp(
    config: Config = None,
    wait_ms: Annotated[int, typer.Option(min=0, max=60_000, help="The wait of a call that gives no waitMs.")] = 10_000,
    max_reply_bytes: Annotated[int, typer.Option(min=1, max=1_048_576, help="Longer replies are cut.")] = 262_144,
    store_replies: Annotated[bool, typer.Option(help="Keep replies in the state folder.")] = True,
) -> None:
    """Serve named Kiro conversations to an MCP client, over stdio."""
    from ..mcp import serve_conversations

    serve_conversations(config, wait_ms, max_reply_bytes, store_replies=store_replies)
