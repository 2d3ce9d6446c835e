"""The three faces of a headless run. Each follows the turn as an ACP client would."""

import threading

from .. import stdio
from ..errors import RpcError
from ..stdio import Json
from ..turns.turn import Turn, TurnFailedError

DENIED = (
    "[denied] tool permission approval is not supported in non-interactive mode. "
    "Use --trust-all-tools to auto-approve.\n"
)
TRUST_BANNER = (
    "\x1b[32mAll tools are now trusted (\x1b[0m\x1b[31m!\x1b[0m\x1b[32m). "
    "Kiro will execute tools without asking for confirmation.\x1b[0m\n"
    "Agents can sometimes do unexpected things so understand the risks.\n\n"
    "Learn more at \x1b[38;5;141mhttps://kiro.dev/docs/cli/chat/security/#using-tools-trust-all-safely\x1b[0m\n"
    "\x1b[?25l\n"
)
PURPLE, GREY, RESET = "\x1b[38;5;141m", "\x1b[38;5;244m", "\x1b[0m"


class TextPrinter:
    """v2 and v3: the bare reply on stdout, and tool lines on stderr."""

    def __init__(self, engine: str) -> None:
        self.engine = engine
        self.session_id: str | None = None
        self._line_is_open = False

    def start(self) -> None:
        """Text output has no opening."""

    def notify(self, method: str, params: Json) -> None:
        if method != "session/update" or params["sessionId"] != self.session_id:
            return
        update = params.get("update", {})
        if update.get("sessionUpdate") == "agent_message_chunk":
            self._say(update.get("content", {}).get("text", ""))
        elif update.get("sessionUpdate") in ("tool_call", "tool_call_update"):
            self._end_line()
            self._show_tool(update)

    def request(self, method: str, params: Json, abandon: threading.Event) -> Json:
        if method == "session/request_permission":
            self._deny()
        return {}

    def finish(self, turn: Turn) -> None:
        self._end_line()

    def fail(self, stage: str, message: str) -> None:
        self._end_line()
        stdio.err_line(f"error: {message}")

    def fail_turn(self, failure: TurnFailedError, error: RpcError) -> int:
        """Report the failure and return the usual exit code."""
        self.fail("prompt", str(error))
        return 1

    def _say(self, text: str) -> None:
        self._line_is_open = True
        stdio.out(text)

    def _end_line(self) -> None:
        if self._line_is_open:
            stdio.out("\n")
        self._line_is_open = False

    def _show_tool(self, update: Json) -> None:
        if update["sessionUpdate"] == "tool_call":
            stdio.err_line(f"[tool] {update.get('title')}")
        if status := update.get("status"):
            stdio.err_line(f"[tool] status: {status.title().replace('_', '')}")

    def _deny(self) -> None:
        stdio.err(DENIED)


class ClassicPrinter(TextPrinter):
    """Colours even in a pipe, tool output amid the reply, and a footer on stderr."""

    def finish(self, turn: Turn) -> None:
        self._end_line()
        cost = f"Credits: {sum(turn.credits):.2f} • " if turn.credits else ""
        stdio.err(f"\x1b[38;5;8m\n ▸ {cost}Time: {turn.elapsed_ms // 1000}s\n\n{RESET}\x1b[?25h")

    def fail_turn(self, failure: TurnFailedError, error: RpcError) -> int:
        self._end_line()
        stdio.err_line(failure.text)
        return 0  # classic exits 0 after a bad key or a spent quota

    def _say(self, text: str) -> None:
        super()._say(text if self._line_is_open else f"{PURPLE}> {RESET}{text}")

    def _show_tool(self, update: Json) -> None:
        if update["sessionUpdate"] == "tool_call":
            name = update.get("_meta", {}).get("kiro", {}).get("toolName")
            stdio.out(f"{update.get('title')}{GREY} (using tool: {name}){RESET}\n")
        for block in update.get("content", []):
            stdio.out(_classic_block(block))
        if update.get("status") == "completed":
            stdio.out(f"{GREY} - Completed in 0.0s{RESET}\n\n")

    def _deny(self) -> None:
        # The exit code is not on record.
        text = "Tool approval required but --no-interactive was specified. Use --trust-all-tools."
        raise TurnFailedError(text, exit_code=1)


class StreamPrinter(TextPrinter):
    """`--output-format stream-json`."""

    def start(self) -> None:
        _event("runStarted", {"payloadSchema": "acp", "acpProtocolVersion": 1, "engine": self.engine})

    def notify(self, method: str, params: Json) -> None:
        if kind := {"session/update": "sessionUpdate", "_kiro.dev/metadata": "metadata"}.get(method):
            _event(kind, params)

    def finish(self, turn: Turn) -> None:
        ending = {"sessionId": self.session_id, "status": "success", "stopReason": turn.stop_reason}
        text = "".join(turn.reply) + "x" * turn.response_padding
        _event("runFinished", {**ending, "finalText": text, "finalTextTruncated": False})

    def fail(self, stage: str, message: str) -> None:
        _event("runError", {"sessionId": self.session_id, "stage": stage, "message": message})


def _event(kind: str, data: Json) -> None:
    stdio.out_json({"type": kind, "data": data})


def _classic_block(block: Json) -> str:
    if block.get("type") != "diff":
        return str(block.get("content", {}).get("text", "")).removesuffix("\n") + "\n"
    rows = enumerate(block["newText"].splitlines(), start=1)
    return "".join(f"\x1b[38;5;10m+ {number:4}{RESET}: {row}\n" for number, row in rows)
