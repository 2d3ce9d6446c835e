"""Where pi keeps its files, and ours among them."""

import os
from pathlib import Path

from ..files import staged


def agent_dir() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser().absolute()


def extension_dir() -> Path:
    return agent_dir() / "extensions" / "paperclip-kiro"


def settings_file() -> Path:
    return agent_dir() / "paperclip-kiro.json"


def replace_file(path: Path, content: bytes) -> None:
    """A pi that is starting reads the old file or the new one, never half of either."""
    with staged(path.parent, content) as ready:
        ready.chmod(0o644)
        ready.replace(path)
