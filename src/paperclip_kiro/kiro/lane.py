"""What the two lanes have in common."""

import time
from abc import ABC, abstractmethod

from ..contract.errors import KiroError
from ..contract.events import SessionReady
from ..contract.model import ADAPTER_TYPE
from ..contract.reports import timestamp
from ..contract.request import Controls
from ..credits.balance import Balance
from ..launch.plan import Launch
from ..process.tree import Command, Exit
from ..profiles import store
from ..transcript.run_log import RunLog
from .turn import Turn

LOCK_RETRY_SECONDS = (0.5, 1.0, 2.0)


class Lane(ABC):
    """One conversation with Kiro. `open` and `prompt` may be cancelled; `interrupt` and `close` must follow."""

    def __init__(self, launch: Launch, controls: Controls, log: RunLog, turn: Turn) -> None:
        self.launch = launch
        self.log = log
        self.turn = turn
        self.engine = launch.route.engine
        self._controls = controls
        self._profile: store.HeldProfile | None = None

    @abstractmethod
    async def open(self) -> None:
        """Do all that comes before the prompt, spending nothing."""

    @abstractmethod
    async def balance(self) -> Balance | None:
        """None, at once, if Kiro cannot be asked in the state that it is in."""

    @abstractmethod
    async def prompt(self) -> None:
        """Send the prompt and return when Kiro has answered it."""

    @abstractmethod
    async def interrupt(self, seconds: float) -> None:
        """End a turn that is under way, waiting no longer than this."""

    @abstractmethod
    async def close(self, grace_seconds: float) -> Exit:
        """End every process, and let go of the profile."""

    def explain_stall(self) -> KiroError | None:
        """A better cause than "it took too long to start", if Kiro gave one."""
        return None

    async def _hold_profile(self) -> None:
        self._profile = await store.hold(self.launch.profile, self.launch.profile_folder)

    def _release_profile(self) -> None:
        if self._profile:
            self._profile.release()
        self._profile = None

    async def _keep_pace(self) -> None:
        """Follows each read of Kiro's output. Time spent waiting for the host is not Kiro's silence."""
        await self.log.wait_for_room()
        self.turn.last_heard = time.monotonic()

    def _starting_afresh(self, reason: str) -> None:
        self.log.note(f"Starting a fresh session: {self.launch.resume_id} cannot be resumed. {reason}")

    def _report_session(self, resumed: bool) -> None:
        self.log.emit(SessionReady(self.turn.session_id, resumed, self.launch.route.lane, self.engine, self.turn.model))

    async def _report_spawn(self, pid: int) -> None:
        await self.log.tell_host(self._controls.on_spawn, {"pid": pid, "processGroupId": pid, "startedAt": timestamp()})

    async def _report_invocation(self, command: Command, prompt: str) -> None:
        invocation = {
            "adapterType": ADAPTER_TYPE,
            "command": command.argv[0],
            "commandArgs": list(command.argv[1:]),
            "commandNotes": [f"Profile: {self.launch.profile_path}"],
            "cwd": str(command.cwd),
            "prompt": prompt,
        }
        await self.log.tell_host(self._controls.on_meta, invocation)
