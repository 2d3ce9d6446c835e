"""Write the plugin beside the shim, and add it to a server or take it away."""

import json
import os
import sys
from importlib import resources
from pathlib import Path

from ...contract.loose import Json, text_at
from ...files import state_dir
from ...launch.environment import inherited_variables
from ...transcript.redaction import secrets_in
from ...version import __version__
from ...worker import client_script
from ..api import Board, PaperclipError

FOLDER = "plugin"
USES_KEY_VARIABLE = "PAPERCLIP_KIRO_USES_API_KEY"
_KEY = "paperclip-kiro"
_MANIFEST = {
    "id": _KEY,
    "apiVersion": 1,
    "version": __version__,
    "displayName": "Kiro",
    "description": "The Kiro plan's balance, credits by agent, recent runs and stopped tasks.",
    "author": "paperclip-kiro",
    "categories": ["ui"],
    "capabilities": ["ui.dashboardWidget.register", "ui.page.register", "ui.sidebar.register"],
    "entrypoints": {"worker": "./main.js", "ui": "./ui"},
    "ui": {
        "slots": [
            {"type": "dashboardWidget", "id": "credits", "displayName": "Kiro credits", "exportName": "KiroWidget"},
            {"type": "page", "id": "page", "displayName": "Kiro", "exportName": "KiroPage", "routePath": "kiro"},
            {"type": "sidebar", "id": "link", "displayName": "Kiro", "exportName": "KiroSidebarLink"},
        ]
    },
}


def contents() -> dict[str, bytes]:
    """By each file's path in the shim's folder."""
    package = {
        "name": "paperclip-kiro-plugin",
        "version": __version__,
        "private": True,
        "type": "module",
        "paperclipPlugin": {"manifest": "./manifest.js", "worker": "./main.js", "ui": "./ui"},
    }
    scripts = resources.files(__package__) / "scripts"
    files = {
        "package.json": json.dumps(package, indent=2).encode(),
        "manifest.js": f"export default {json.dumps(_MANIFEST, indent=2)};\n".encode(),
        "settings.json": json.dumps({"python": sys.executable, "env": _environment()}, indent=2).encode(),
        "main.js": (scripts / "main.js").read_bytes(),
        "worker.js": client_script(),
        "ui/index.js": (scripts / "ui.js").read_bytes(),
    }
    return {f"{FOLDER}/{name}": content for name, content in files.items()}


def add(board: Board, shim: Path) -> None:
    remove(board)
    added = board.call("POST", "plugins", "install", body={"packageName": str(shim / FOLDER), "isLocalPath": True})
    if text_at(added, "status") != "ready":
        raise PaperclipError(f"Paperclip could not start it: {text_at(added, 'lastError') or 'see its log'}.")


def remove(board: Board) -> None:
    try:
        plugins = board.list_of("plugins", each="pluginKey")
    except PaperclipError:
        return  # A server that will not list its plugins has taken none of ours.
    for plugin in plugins:
        if plugin["pluginKey"] == _KEY:
            board.call("DELETE", "plugins", plugin["id"], query={"purge": "true"})


def _environment() -> Json:
    """Paperclip gives a plugin none of its own variables, so ours are those of `install`, less any with a secret."""
    harmless = {name: value for name, value in inherited_variables(os.environ).items() if not _is_secret(name, value)}
    uses_key = {USES_KEY_VARIABLE: "1"} if os.environ.get("KIRO_API_KEY") else {}
    return harmless | uses_key | {"PAPERCLIP_KIRO_STATE_DIR": str(state_dir())}


def _is_secret(name: str, value: str) -> bool:
    """A proxy's address needs no scheme, and without one it does not look like a URL with a login."""
    return bool(secrets_in({name: value})) or (name.upper().endswith("_PROXY") and "@" in value)
