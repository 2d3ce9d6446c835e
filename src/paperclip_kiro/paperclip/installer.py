"""Write the shim, bound to this Python, and register it with a server."""

import json
import sys
from contextlib import suppress
from importlib import resources
from pathlib import Path

from ..contract.loose import Json, text_at
from ..contract.model import ADAPTER_TYPE
from ..files import make_state_dir, staged, state_dir
from ..host import Host
from ..kiro.models import STATIC_MODELS
from ..version import __version__
from ..worker import client_script
from .api import Board, PaperclipError

_PACKAGE_NAME = "paperclip-kiro-shim"
_SCRIPTS = ("index.js", "run.js", "prompts.js", "ui-parser.cjs")
_FILES = (*_SCRIPTS, "worker.js", "settings.json", "package.json")


def write_shim(folder: Path | None) -> Path:
    try:
        folder = folder.expanduser().absolute() if folder else make_state_dir() / "shim"
        if not _is_ours(folder) and any((folder / name).exists() for name in _FILES):
            raise PaperclipError(f"{folder} holds files that are not this shim's. Choose another --dir.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in _contents().items():
            with staged(folder, content) as ready:
                ready.chmod(0o644)
                ready.replace(folder / name)
    except OSError as error:
        raise PaperclipError(f"Cannot write the shim to {folder or state_dir()}: {error.strerror}.") from None
    return folder


def register(board: Board, folder: Path) -> str | None:
    """Returns the name of another `kiro_acp` adapter that this one has replaced."""
    before = board.adapter(ADAPTER_TYPE)
    board.call("POST", "adapters", "install", body={"packageName": str(folder), "isLocalPath": True})
    # A folder that the server has imported before is served from Node's cache until it is reloaded.
    board.call("POST", "adapters", ADAPTER_TYPE, "reload")
    replaced = text_at(before, "packageName")
    return replaced if replaced and Path(replaced) != folder else None


def unregister(board: Board, *, force: bool) -> bool:
    """Returns whether there was anything to remove."""
    adapter = board.adapter(ADAPTER_TYPE)
    if adapter is None:
        return False
    folder = Path(text_at(adapter, "packageName"))
    if not force:
        _refuse_if_needed(board, folder)
    board.call("DELETE", "adapters", ADAPTER_TYPE)
    if _is_ours(folder):
        with suppress(OSError):
            for name in _FILES:
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()
    return True


def _refuse_if_needed(board: Board, folder: Path) -> None:
    if not _is_ours(folder):
        raise PaperclipError(f"The server's {ADAPTER_TYPE} is {folder}, not this shim. Pass --force to remove it.")
    if agents := board.agents_of_type(ADAPTER_TYPE):
        listed = "".join(f"  {agent['name']} ({agent['companyName']}, {agent['id']})\n" for agent in agents)
        raise PaperclipError(
            f"These agents still use {ADAPTER_TYPE}:\n{listed}"
            "Without the adapter, Paperclip would run their bare command. Move them first, or pass --force."
        )


def _is_ours(folder: Path) -> bool:
    try:
        return (
            folder.is_absolute()
            and text_at(json.loads((folder / "package.json").read_bytes()), "name") == _PACKAGE_NAME
        )
    except (OSError, ValueError):
        return False


def _contents() -> dict[str, bytes]:
    adapter = Host().adapter(ADAPTER_TYPE)
    manifest = {
        "name": _PACKAGE_NAME,
        "version": __version__,
        "description": "Kiro ACP: forwards Paperclip's calls to the Python package paperclip-kiro.",
        "private": True,
        "type": "module",
        "exports": {".": "./index.js", "./ui-parser": "./ui-parser.cjs"},
        "paperclip": {"adapterUiParser": "1.0.0"},
    }
    # Paperclip reads these synchronously, so the shim cannot ask the worker for them.
    settings: Json = {
        "type": ADAPTER_TYPE,
        "python": sys.executable,
        "models": [{"id": model.id, "label": model.label} for model in STATIC_MODELS],
        "sessionManagement": adapter.session_management().to_json(),
        "agentConfigurationDoc": adapter.configuration_doc(),
    }
    scripts = resources.files(__package__) / "shim"
    return {
        "package.json": json.dumps(manifest, indent=2).encode(),
        "settings.json": json.dumps(settings, indent=2).encode(),
        "worker.js": client_script(),
        **{name: (scripts / name).read_bytes() for name in _SCRIPTS},
    }
