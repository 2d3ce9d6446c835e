"""What a session hands to each of its turns."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .. import diagnostics
from ..contract.config import AgentConfig
from ..contract.config_reader import check_extra_args, read_config
from ..contract.events import Warn
from ..kiro.lane import ModelChoice
from ..launch.plan import SessionOptions
from ..transcript.host_link import HostLink
from ..transcript.redaction import Redactor
from .memory import Memory
from .process_slot import ProcessSlot


@dataclass
class SharedByTurns:
    options: SessionOptions
    redactor: Redactor
    host: HostLink
    slot: ProcessSlot
    memory: Memory
    model_change: ModelChoice | None = None
    """From `set_model`. It is no part of the fingerprint, so the session outlasts it."""
    context_percent: float | None = None
    late_credits: set[asyncio.Task[None]] = field(default_factory=set)
    _config: AgentConfig | None = None
    _warnings: list[str] = field(default_factory=list)
    _subject_of_readers: diagnostics.Subject | None = None

    def read_config(self, warn: Warn) -> AgentConfig:
        """The settings are read once. Each turn gives the warnings, since nobody may have heard the last."""
        try:
            if self._config is None:
                self._warnings.clear()
                config = read_config(self.options.settings, self._warnings.append)
                check_extra_args(config)
                self._config = config
            return self._config
        finally:
            for warning in self._warnings:
                warn(warning)

    @contextmanager
    def about_turn(self, run_id: str) -> Iterator[None]:
        """The tasks that read Kiro's output were started in an earlier turn, and are now to name this one."""
        with diagnostics.about_run(run_id, self.redactor) as subject:
            lane = self.slot.lane
            if lane and self._subject_of_readers:
                self._subject_of_readers.run_id = run_id
            try:
                yield
            finally:
                if self.slot.lane is not lane:
                    self._subject_of_readers = subject
