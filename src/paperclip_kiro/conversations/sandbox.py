"""The command line that has the operating system enforce a session's authority."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..contract.errors import storage_error
from ..files import state_dir
from ..launch.site import Site
from ..process.capture import capture
from ..process.tree import Command
from .problems import Code, RefusedError
from .records import Settings

_TRIAL_SECONDS = 30
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))


@dataclass(frozen=True)
class Walls:
    """All else can be read and not written. The paths hold no symlinks."""

    writable: Sequence[Path]
    hidden: Path
    temp: Path
    """Writable, though it lies in `hidden`."""


async def working_sandbox(site: Site, settings: Settings, temp: Path) -> list[str]:
    """Tried before it is trusted: bubblewrap is often installed where it may not make namespaces."""
    walls = _plan_walls(site, settings, temp)
    name, arguments = ("sandbox-exec", seatbelt) if sys.platform == "darwin" else ("bwrap", bubblewrap)
    program = shutil.which(name)
    if program is None:
        raise RefusedError(Code.SANDBOX_UNAVAILABLE, f"{name} is not on PATH. On Linux, install bubblewrap.")
    prefix = [os.path.abspath(program), *arguments(walls)]
    try:
        trial = await capture(Command([*prefix, "/bin/sh", "-c", ":"], {}, settings.workspace), _TRIAL_SECONDS)
        if trial.status == 0:
            return prefix
    except OSError:
        pass
    raise RefusedError(
        Code.SANDBOX_UNAVAILABLE,
        f"{name} cannot make a sandbox here. On Linux it needs user namespaces and a fresh /proc, "
        "which a container or AppArmor may deny.",
    )


def bubblewrap(walls: Walls) -> list[str]:
    # No --die-with-parent: it would turn the keeper's SIGTERM into a SIGKILL, and v2 would leave its lock.
    options = [
        ("--ro-bind", "/", "/"),
        ("--dev", "/dev"),
        # Other processes' /proc entries lead to the writable file system, and root may write to /proc/sys.
        ("--unshare-pid", "--proc", "/proc", "--remount-ro", "/proc"),
        # With its capabilities, root could mount everything writable again.
        ("--cap-drop", "ALL", "--unshare-ipc"),
        *(("--bind", folder, folder) for folder in walls.writable),
        ("--tmpfs", walls.hidden, "--bind", walls.temp, walls.temp, "--remount-ro", walls.hidden),
    ]
    return [*(str(word) for option in options for word in option), "--"]


def seatbelt(walls: Walls) -> list[str]:
    """Paths go in as parameters, so they need no quoting. The last rule that matches wins."""
    writable = {f"WRITABLE_{number}": folder for number, folder in enumerate(walls.writable)}
    rules = [
        "(version 1) (allow default) (deny file-write*)",
        '(allow file-write* (regex #"^/dev/(null|zero|tty.*|ptmx|fd/.*|dtracehelper)$"))',
        *(f'(allow file-write* (subpath (param "{name}")))' for name in writable),
        '(deny file-read-data (subpath (param "HIDDEN")))',
        '(allow file-read-data file-write* (subpath (param "TEMP")))',
    ]
    parameters = writable | {"HIDDEN": walls.hidden, "TEMP": walls.temp}
    return ["-p", "\n".join(rules), *(word for name, path in parameters.items() for word in ("-D", f"{name}={path}"))]


def _plan_walls(site: Site, settings: Settings, temp: Path) -> Walls:
    kiros_own, state = [site.kiro_home, _login_store(site)], state_dir()
    if any(_lies_in(state, folder) or _lies_in(folder, state) for folder in kiros_own):
        raise RefusedError(Code.SANDBOX_UNAVAILABLE, "Keep the state folder apart from Kiro's home and login store.")
    _check_workspace(settings, [*kiros_own, state])
    try:
        for folder in kiros_own:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise storage_error("make Kiro's folders", error) from None
    workspace = [settings.workspace] if settings.authority == "workspace_write" else []
    return Walls([*(folder.resolve() for folder in kiros_own), *workspace], state.resolve(), temp.resolve())


def _check_workspace(settings: Settings, reserved: Sequence[Path]) -> None:
    workspace = settings.workspace
    if not os.path.isdir(workspace) or workspace.resolve() != workspace:
        problem = "The workspace is gone, or has become a link. Restore it, or start a new session."
    elif any(_lies_in(workspace, folder) for folder in (*reserved, *_KERNEL_FOLDERS)):
        problem = "Choose a workspace outside Kiro's home and login store, the state folder, /dev, /proc and /sys."
    elif settings.authority == "workspace_write" and any(_lies_in(folder, workspace) for folder in reserved):
        # Kiro could rename a parent of one of them, and so choose what the next run may write to.
        problem = "A writable workspace cannot hold Kiro's home, its login store or the state folder."
    else:
        return
    raise RefusedError(Code.INVALID_WORKSPACE, problem)


def _lies_in(path: Path, folder: Path) -> bool:
    """Also if the way there only passes through the folder, and leaves it by a symlink."""
    return any(step.resolve().is_relative_to(folder.resolve()) for step in (path, *path.parents))


def _login_store(site: Site) -> Path:
    if sys.platform == "darwin":
        return site.user_home / "Library" / "Application Support" / "kiro-cli"
    chosen = Path(site.env.get("XDG_DATA_HOME", ""))
    return (chosen if chosen.is_absolute() else site.user_home / ".local" / "share") / "kiro-cli"
