"""Run the work until it ends, the host stops it, or one of the three deadlines passes."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from ..kiro.turn import Turn
from ..process.tree import first_of
from ..transcript.run_log import RunLog

_LONGEST_SLEEP_SECONDS = 3600.0


class Deadlines:
    def __init__(self, config: AgentConfig, turn: Turn, log: RunLog) -> None:
        self._config = config
        self._turn = turn
        self._log = log
        self._began = time.monotonic()
        self.is_starting_up = True

    async def supervise(self, work: Coroutine[Any, Any, None], *stop_signals: asyncio.Event) -> None:
        working = asyncio.create_task(work)
        tasks = [working, *(asyncio.create_task(signal.wait()) for signal in stop_signals)]
        try:
            while not working.done():
                if any(signal.is_set() for signal in stop_signals):
                    raise KiroError(ErrorCode.CANCELLED, "The run was stopped", "Wake the agent to go on.")
                await first_of(*tasks, seconds=self._time_left())
            working.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _time_left(self) -> float:
        """Seconds until the next look. Raises if a deadline has passed."""
        config, now = self._config, time.monotonic()
        left = [_LONGEST_SLEEP_SECONDS]
        for seconds, elapsed, code, cause, setting in (
            (
                config.timeout_sec,
                now - self._began,
                ErrorCode.RUN_TIMEOUT,
                "The run took more than",
                "timeoutSec",
            ),
            (
                config.startup_timeout_sec if self.is_starting_up else 0,
                now - self._began,
                ErrorCode.STARTUP_TIMEOUT,
                "Kiro was not ready for the prompt after",
                "startupTimeoutSec",
            ),
            (
                config.idle_timeout_sec,
                self._silence(now),
                ErrorCode.IDLE_TIMEOUT,
                "Kiro was silent for",
                "idleTimeoutSec",
            ),
        ):
            if seconds and elapsed >= seconds:
                raise KiroError(code, f"{cause} {seconds:g} s", f"If that is normal here, raise {setting}.")
            if seconds:
                left.append(seconds - elapsed)
        return min(left)

    def _silence(self, now: float) -> float:
        turn = self._turn
        is_excused = not turn.prompt_sent or turn.answered or turn.has_open_call or self._log.is_backed_up
        return 0 if is_excused else now - turn.last_heard
