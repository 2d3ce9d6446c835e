"""Serving an MCP client."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Config

app = typer.Typer()


_Wait = typer.Option(min=0, max=60_000, envvar="KIRO_DELEGATE_WAIT_MS", help="The wait of a call that gives no waitMs.")
_ReplyBytes = typer.Option(min=1, max=1_048_576, envvar="KIRO_ACP_MAX_REPLY_BYTES", help="Longer replies are cut.")
_StoreReplies = typer.Option(envvar="KIRO_ACP_PERSIST_REPLIES", help="Keep replies with the stored conversations.")
_Folder = typer.Option(
    metavar="FOLDER",
    file_okay=False,
    envvar="KIRO_CONVERSATIONS_ACP_STATE_DIR",
    help="Keep the conversations here, and not in the state folder.",
)
_KeepAlive = typer.Option(min=0, max=86_400, help="How long an idle Kiro waits for a follow-up.")


@app.command()
def mcp(
    config: Config = None,
    wait_ms: Annotated[int, _Wait] = 10_000,
    max_reply_bytes: Annotated[int, _ReplyBytes] = 262_144,
    store_replies: Annotated[bool, _StoreReplies] = True,
    state_dir: Annotated[Path | None, _Folder] = None,
    keep_alive_sec: Annotated[int, _KeepAlive] = 600,
) -> None:
    """Serve named Kiro conversations to an MCP client, over stdio."""
    from ..mcp import serve_conversations

    serve_conversations(
        config, wait_ms, max_reply_bytes, store_replies=store_replies, keep_alive_sec=keep_alive_sec, folder=state_dir
    )
