import json
import shlex
import sys
from pathlib import Path

import pytest


class Tape:
    """Puts the tape player in the rig's Kiro's place."""

    def __init__(self, rig, samples):
        self.path = rig.folder / "tape.json"
        self.samples = samples
        player = shlex.join([sys.executable, "-IS", "-X", "utf8", str(Path(__file__).with_name("tape_player.py"))])
        command = rig.write(rig.folder / "kiro-tape", f'#!/bin/sh\nexec {player} {shlex.quote(str(self.path))} "$@"\n')
        command.chmod(0o700)
        rig.config["command"] = str(command)

    def sample(self, name):
        return (self.samples / name).read_bytes().decode()

    def load(self, *commands, acp=None, version="3.0.0"):
        defaults = [
            {"when": ["--version"], "stdout": f"kiro-cli {version}\n"},
            {"when": ["acp", "--help"], "stdout": self.sample("help/acp_help_3.0.0_excerpt.txt")},
            {"when": ["chat", "--help"], "stdout": "Usage: kiro-cli chat [OPTIONS]\n"},
            {"when": ["whoami"], "stdout": self.sample("help/whoami_json_identity_center.txt")},
        ]
        self.path.write_text(json.dumps({"commands": [*commands, *defaults], "acp": acp or {}}))

    @property
    def calls(self):
        return [json.loads(line) for line in Path(f"{self.path}.calls").read_text().splitlines()]


@pytest.fixture
def tape(rig, evidence):
    return Tape(rig, evidence / "samples")
