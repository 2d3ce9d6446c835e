"""Our shim, Paperclip's own ACP engine, and a bare pipe, each driving the same instant agent."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from paperclip_kiro.paperclip.installer import write_shim
from tests import clocks
from tests.e2e.toolchain import provision

HERE = Path(__file__).parent


@dataclass
class Timing:
    rounds: list
    peak_mib: float

    @classmethod
    def pooled(cls, timings):
        resumed = [done for timing in timings for done in timing.rounds[1:]]
        firsts = sorted((timing.rounds[0] for timing in timings), key=lambda done: done["ms"])
        return cls([firsts[len(firsts) // 2], *resumed], max(timing.peak_mib for timing in timings))

    @property
    def first_ms(self):
        return self.rounds[0]["ms"]

    @property
    def ms(self):
        """The median of the resumed rounds."""
        return statistics.median(done["ms"] for done in self.rounds[1:])

    @property
    def log_bytes(self):
        return self.rounds[-1]["logBytes"]


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.node, paperclip = provision()
        self.agent = folder / "instant-agent"
        self.agent.write_text(f"#!{sys.executable} -IS\n{(HERE / 'instant_agent.py').read_text()}")
        self.agent.chmod(0o700)
        self.slow_agent = folder / "slow-agent"
        self.slow_agent.write_text(f'#!/bin/sh\nsleep 1\nexec "{self.agent}" "$@"\n')
        self.slow_agent.chmod(0o700)
        (folder / "AGENTS.md").write_text("Work carefully, and report what you did.\n" * 100)
        self.places = {
            "folder": str(folder),
            "shim": str(write_shim(folder / "shim")),
            "modules": str(paperclip / "node_modules"),
        }
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PAPERCLIP_KIRO_STATE_DIR": str(folder / "state")}

    def time(self, side, rounds, chunks=1, tool_bytes=0, at_once=1, pause_ms=0, hourly=False):
        """`pause_ms` passes between loading and the first call. `hourly` runs the slow agent, once an hour."""
        job = self.places | {
            "side": side,
            "rounds": rounds,
            "chunks": chunks,
            "toolBytes": tool_bytes,
            "atOnce": at_once,
            "pauseMs": pause_ms,
            "hourly": hourly,
            "agent": str(self.slow_agent if hourly else self.agent),
        }
        env = self.env | ({"PYTHONPATH": clocks.FOLDER} if hourly else {})
        printed = subprocess.check_output([self.node, HERE / "drive.mjs", json.dumps(job)], env=env)
        measured = json.loads(printed.splitlines()[-1])
        return Timing(measured["rounds"], measured["peakMiB"])

    def compare(self, rounds, passes=3, **work):
        """The sides take turns, so that a change in the machine's speed falls on all. A close goal needs more."""
        turns = [[self.time(side, rounds, **work) for side in ("ours", "engine", "floor")] for _ in range(passes)]
        return [Timing.pooled(timings) for timings in zip(*turns, strict=True)]
