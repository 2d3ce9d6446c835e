"""The way to Kiro that a run takes."""

from dataclasses import dataclass

from .config import Engine, LaneName


@dataclass(frozen=True)
class Route:
    lane: LaneName
    engine: Engine
    engine_flags: tuple[str, ...]
    version: tuple[int, int, int] | None = None
    stream_json: bool = False
    obstacle_to_v3: str | None = None
