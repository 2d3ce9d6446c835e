"""A follow-up in a named conversation, as the official MCP client times it. Needs bubblewrap."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

GOAL_MS = 50
COMMAND = str(Path(sys.executable).with_name("paperclip-kiro"))


def follow_up_ms(rounds=101):
    """The median. The first message, which starts Kiro, is left out."""
    with tempfile.TemporaryDirectory(prefix="paperclip-kiro-bench-") as folder:
        return statistics.median(asyncio.run(_converse(Path(folder), rounds))[1:])


async def _converse(folder, rounds):
    agent, config, workspace = folder / "agent", folder / "config.json", folder / "workspace"
    agent.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('instant_agent.py').read_text()}")
    agent.chmod(0o755)
    config.write_text(json.dumps({"command": str(agent)}))
    workspace.mkdir()
    env = {"HOME": str(folder / "home"), "PAPERCLIP_KIRO_STATE_DIR": str(folder / "state")}
    settings = {"workspace": str(workspace), "model": "auto", "effort": "low", "authority": "workspace_write"}
    timings = []
    async with Client(StdioServerParameters(command=COMMAND, args=["mcp", "--config", str(config)], env=env)) as client:
        for number in range(rounds + 1):
            began = time.perf_counter()
            answer = await client.call_tool("kiro_delegate", {"session": "bench", "message": "Go on."} | settings)
            timings.append((time.perf_counter() - began) * 1000)
            result, settings = answer.structured_content, {}
            assert (result.get("status"), result.get("resumed")) == ("completed", number > 0), result
    return timings


if __name__ == "__main__":
    print(f"A follow-up: {follow_up_ms():.1f} ms (goal: {GOAL_MS} ms)")
