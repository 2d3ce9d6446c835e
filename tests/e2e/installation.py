"""The package as a user gets it: installed into a new environment, away from the checkout."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.rig import ROOT


@dataclass
class Installation:
    bin: Path

    @classmethod
    def of(cls, requirement, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", requirement], check=True)
        return cls(folder / "bin")

    def against(self, server, command, *arguments):
        """Runs `paperclip-kiro` as the server's user would."""
        return subprocess.run(
            [self.bin / "paperclip-kiro", command, "--url", server.url, *arguments],
            env=server.environment,
            cwd=server.folder,
            capture_output=True,
            text=True,
        )


def build_wheel(folder):
    """By way of the source distribution, so that a file missing from either is missed."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def ok(completed):
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout
