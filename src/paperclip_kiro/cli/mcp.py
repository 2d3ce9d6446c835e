"""Start the conversations server. Its stdout belongs to the protocol."""

import asyncio
import logging
import sys
from pathlib import Path

from ..contract.config_reader import check_extra_args, read_config
from ..conversations import problems
from ..conversations.options import Options
from .terminal import fail, failing_cleanly, read_agent_config


class _DiscreetFormatter(logging.Formatter):
    """The core and the SDK may log paths, ids and payloads, so only their fixed wording is shown."""

    def format(self, record: logging.LogRecord) -> str:
        if record.name == problems.logger.name:
            return record.getMessage()
        wording = str(record.msg).replace("%r", "%s").replace("%s", "[withheld]") if record.args else "[withheld]"
        return f"{record.name}, line {record.lineno}: {wording}"


def serve_conversations(config_file: Path | None, wait_ms: int, max_reply_bytes: int, *, store_replies: bool) -> None:
    try:
        from ..conversations.server import serve
    except ImportError as error:
        fail(f"This command needs the MCP SDK ({error}). Install paperclip-kiro with its mcp extra.")
    with failing_cleanly(as_json=False):
        options = Options(read_agent_config(config_file), wait_ms, max_reply_bytes, store_replies)
        check_extra_args(read_config(options.base_config, lambda warning: print(warning, file=sys.stderr)))
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_DiscreetFormatter())
        asyncio.run(serve(options))
