"""Plays back what Kiro did in a trace, in step with the client."""

import json
import os
import sys
import time

from . import stdio
from .cmdline import Command
from .stdio import Json
from .world import World

PROMPT = {"method": "session/prompt"}
OPENINGS = ("session/new", "session/load")


def replay(world: World, command: Command) -> int:
    """Each start plays the trace's next process, and the last one repeats."""
    run, *entries = world.scenario.trace
    starts = [index for index, entry in enumerate(entries) if entry["type"] == "start"] or [0]
    number = min(world.state.take_number("replay"), len(starts) - 1)
    process = entries[starts[number] : [*starts, len(entries)][number + 1]]
    return Player(world, process, run["agent"], command.get("--agent")).play()


class Player:
    def __init__(self, world: World, entries: list[Json], recorded_agent: str, agent: str | None) -> None:
        self._world = world
        self._entries = entries[::-1]
        self._recorded_agent = recorded_agent
        self._agent = agent or recorded_agent
        self._request_ids: dict[str, object] = {}
        self._loaded: dict[str, str] = {}

    def play(self) -> int:
        last_ms = self._entries[-1]["ms"] if self._entries else 0
        while self._entries:
            entry = self._entries.pop()
            if self._world.scenario.real_time and entry["type"] != "stdin":
                time.sleep(max(entry["ms"] - last_ms, 0) / 1000)
            last_ms = entry["ms"]
            if entry["type"] == "stdin" and not self._await(entry):
                return 0
            if entry["type"] in ("stdout", "stderr"):
                self._emit(entry)
            if entry["type"] == "exit" and not entry["stopped"]:
                return _leave_as(entry["status"] or 0)
        # Kiro said no more, until it was stopped.
        is_acp = bool(self._request_ids)
        while frame := self._read():
            self._refuse(frame)
        return 0 if is_acp else stdio.hang()

    def _await(self, entry: Json) -> bool:
        """Wait for the client to do what it did then. False if it leaves instead."""
        if "frame" not in entry:
            sys.stdin.buffer.read()
            return True
        while frame := self._read():
            # It may leave out steps, but never a turn.
            steps = (entry, *reversed(self._entries))
            match = next((each for each in steps if _is_same_step(each, frame) or _is_same_step(each, PROMPT)), None)
            if match is None or not _is_same_step(match, frame):
                self._refuse(frame)
                continue
            while entry is not match:  # This client skips a step that the recorded one took.
                entry = self._entries.pop()
            self._note(entry["frame"], frame)
            return True
        return False

    def _note(self, recorded: Json, frame: Json) -> None:
        if "method" not in frame or "id" not in frame:
            return
        self._request_ids[repr(recorded.get("id"))] = frame["id"]
        params = frame.get("params", {})
        self._agent = params.get("_meta", {}).get("kiro", params).get("modeId", self._agent)
        if recorded["method"] == "session/load":
            self._loaded[repr(recorded["id"])] = recorded["params"]["sessionId"]

    def _emit(self, entry: Json) -> None:
        if "text" in entry:
            (stdio.out if entry["type"] == "stdout" else stdio.err)(entry["text"] + "\n")
        elif frame := entry.get("frame"):
            frame = json.loads(json.dumps(frame).replace(self._recorded_agent, self._agent))
            if "id" in frame and "method" not in frame:
                key = repr(frame["id"])
                if key not in self._request_ids:
                    return
                frame["id"] = self._request_ids[key]
                if (
                    key in self._loaded and "result" in frame
                ):  # A replay has no session to resume, and asks for a new one.
                    frame["result"]["sessionId"] = self._loaded[key]
            stdio.out_json(frame)

    def _read(self) -> Json | None:
        if not (line := sys.stdin.buffer.readline()):
            return None
        frame: Json = json.loads(line)
        self._world.state.journal("frame", frame=frame)
        return frame

    def _refuse(self, frame: Json) -> None:
        if "method" in frame and "id" in frame:
            stdio.out_json(
                {"jsonrpc": "2.0", "id": frame["id"], "error": {"code": -32601, "message": "Not in the trace"}}
            )


def _is_same_step(entry: Json, frame: Json) -> bool:
    if entry["type"] != "stdin" or "frame" not in entry:
        return False
    methods = {entry["frame"].get("method"), frame.get("method")}
    return len(methods) == 1 or methods <= set(OPENINGS)


def _leave_as(status: int) -> int:
    if status < 0:
        os.kill(os.getpid(), -status)
    return status
