"""Two heartbeats on the simulator, in a folder that is then removed."""

import asyncio
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import typer

from ..contract.loose import Json
from ..contract.request import Agent, ExecutionContext, Runtime
from .run import follow
from .terminal import say

_HEARTBEATS = {
    "Write a script that greets the night shift.": [
        {"think": "A short shell script will do."},
        {"write": "greet.sh", "text": 'echo "Good evening, night shift."\n'},
        {"say": ["I wrote ", "greet.sh."], "delay": 0.1},
        {"credits": 0.21},
    ],
    "Now run it.": [
        {"shell": "sh greet.sh"},
        {"say": ["It works: ", "the script greets the night shift."], "delay": 0.1},
        {"credits": 0.08},
    ],
}


def run_demo() -> None:
    say("This is simulated: no Kiro is started, and no credit is spent.", "bold")
    with tempfile.TemporaryDirectory(prefix="paperclip-kiro-demo-") as name:
        config = _set_up(Path(name))
        session = None
        for number, prompt in enumerate(_HEARTBEATS, 1):
            say(f"\nHeartbeat {number}: {prompt}", "bold")
            context = ExecutionContext(
                agent=Agent(id="demo"), config=config, prompt=prompt, runtime=Runtime(session_params=session)
            )
            result = asyncio.run(follow(context))
            if not result.succeeded:
                raise typer.Exit(1)
            session = result.session_params


def _set_up(folder: Path) -> Json:
    # Simulated credits must stay out of the user's ledger.
    os.environ["PAPERCLIP_KIRO_STATE_DIR"] = str(folder / "state")
    scenario, command, workspace = folder / "scenario.json", folder / "kiro-sim", folder / "workspace"
    turns = [{"when": prompt, "steps": steps} for prompt, steps in _HEARTBEATS.items()]
    scenario.write_text(json.dumps({"account": {"used": 412.5}, "turns": turns}))
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m paperclip_kiro.simulator "$@"\n')
    command.chmod(0o700)
    workspace.mkdir()
    env = {"KIRO_SIM_SCENARIO": str(scenario), "KIRO_SIM_STATE": str(folder / "simulator")}
    return {"command": str(command), "cwd": str(workspace), "kiroHome": str(folder / "kiro"), "env": env}
