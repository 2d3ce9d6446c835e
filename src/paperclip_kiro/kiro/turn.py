"""One prompt's turn: Kiro's updates in, events out, and what the result needs kept. No I/O."""

import time
from decimal import Decimal

from cachetools import LRUCache

from ..contract.errors import ErrorCode, KiroError
from ..contract.events import Channel, Emit, Notice, Text, ToolStarted
from ..contract.loose import Json, amount_at, list_at, object_at, text_at
from ..contract.result import TokenUsage
from .tool_calls import ToolCall, arguments_of

LONGEST_SUMMARY_CHARS = 1024 * 1024
_CALLS_REMEMBERED = 10_000
_MOST_SUBAGENTS = 1000
_HOUSEKEEPING_TOOL = "fetch_cloud_config"
# After this text Kiro may neither close its tool calls nor answer the prompt.
_TOOLS_INTERRUPTED = "Tool uses were interrupted, waiting for the next user prompt"


class Turn:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.session_id = ""
        self.model = ""
        self.prompt_sent = False
        self.answered = False
        self.stop_reason = ""
        self.metered: Decimal | None = None
        self.tokens: TokenUsage | None = None
        self.denials = 0
        self.tool_calls = 0
        self.subagent_sessions: set[str] = set()
        self.last_heard = time.monotonic()
        self._calls: LRUCache[tuple[str, str], ToolCall] = LRUCache(_CALLS_REMEMBERED)
        self._is_metered = self._subagents_are_metered = False
        self._has_replied = False
        self._message: list[str] = []
        self._message_chars = 0
        self._refusal = ""
        self._model_fell_back = False

    @property
    def last_message(self) -> str:
        return "".join(self._message)

    @property
    def has_open_call(self) -> bool:
        return any(call.is_working for call in self._calls.values())

    @property
    def is_partly_metered(self) -> bool:
        """Kiro went before it metered the session itself."""
        return self._subagents_are_metered and not self._is_metered

    def call(self, session_id: str, call_id: str) -> ToolCall | None:
        return self._calls.get((session_id, call_id))

    def begin(self) -> None:
        """Until now Kiro's updates were a replay of earlier turns, which v2 does not mark."""
        self.prompt_sent = True
        self.last_heard = time.monotonic()

    def on_notification(self, method: str, params: object) -> None:
        if not self.prompt_sent:
            return
        if method in ("session/update", "_kiro.dev/session/update"):
            self.on_update(text_at(params, "sessionId"), object_at(params, "update"))
        elif method == "_kiro.dev/metadata":
            self.on_metadata(params)
        elif method == "_kiro.dev/error/rate_limit":
            self._warn(text_at(params, "message"))
        elif method == "_kiro.dev/compaction/status":
            self._on_compaction(text_at(params, "status", "type"))

    def on_update(self, session_id: str, update: Json) -> None:
        meta = object_at(update, "_meta", "kiro")
        if meta.get("replay") is True:
            return
        is_ours = session_id in (self.session_id, "")
        if not is_ours and len(self.subagent_sessions) < _MOST_SUBAGENTS:
            self.subagent_sessions.add(session_id)
        from_subagent = not is_ours or "agentSubtaskId" in meta
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self.say(text_at(update, "content", "text"), "subagent" if from_subagent else "reply")
            case "agent_thought_chunk":
                self.say(text_at(update, "content", "text"), "subagent" if from_subagent else "thinking")
            case "tool_call" | "tool_call_update" if meta.get("toolId") != _HOUSEKEEPING_TOOL:
                self._on_tool_update(session_id, update, is_ours)
            case "session_info_update":
                self._on_info(meta)
            case "retry_warning" | "stream_stall_notice":
                self._warn(text_at(update, "message"))
            case "model_fallback" if is_ours:
                self._on_model_fallback(update)

    def on_metadata(self, params: object) -> None:
        """v2's. Sub-agents are metered under their own session ids, so every session counts."""
        entries = list_at(params, "meteringUsage")
        self._meter(entries, "value")
        if entries and text_at(params, "sessionId") not in (self.session_id, ""):
            self._subagents_are_metered = True
        elif entries:
            self._is_metered = True
        if text_at(params, "stopReason") == "CONTENT_FILTERED" and text_at(params, "sessionId") == self.session_id:
            self._refusal = text_at(params, "refusal", "explanation") or "its content filter stopped the reply"

    def add_credits(self, amount: Decimal) -> None:
        self.metered = (self.metered or Decimal(0)) + amount

    def say(self, text: str, channel: Channel = "reply") -> None:
        if not text:
            return
        self._emit(Text(channel, text))
        if channel == "reply":
            self._has_replied = self._has_replied or not text.isspace()
            if self._message_chars < LONGEST_SUMMARY_CHARS:
                self._message.append(text)
                self._message_chars += len(text)
            if text == _TOOLS_INTERRUPTED:
                self.close_open_calls()

    def deny(self, warning: str) -> None:
        self.denials += 1
        self._warn(warning)

    def on_answer(self, answer: object) -> None:
        self.answered = True
        self.stop_reason = text_at(answer, "stopReason")
        counts = [amount_at(answer, "usage", key) for key in ("inputTokens", "outputTokens", "cachedReadTokens")]
        if any(counts):
            given, made, cached = (int(count or 0) for count in counts)
            self.tokens = TokenUsage(input_tokens=given, output_tokens=made, cached_input_tokens=cached)

    def close_open_calls(self) -> None:
        for (_, call_id), call in list(self._calls.items()):
            if call.is_open:
                self._emit(call.close(call_id, {"failureReason": "The turn ended before this call did."}, failed=True))

    def judge(self) -> None:
        """Raise unless the turn that Kiro answered is a success."""
        if self.denials and (not self._has_replied or self.stop_reason in ("refusal", "cancelled")):
            raise KiroError(
                ErrorCode.PERMISSION_DENIED,
                "The agent was denied what it asked for, and stopped without a reply",
                "See the warnings in the log, then name the tool in trustTools or loosen permissionMode.",
            )
        if self.stop_reason == "refusal" or (self._refusal and not self._model_fell_back):
            cause = f"The model refused: {self._refusal}" if self._refusal else "The model refused"
            raise KiroError(ErrorCode.REFUSAL, cause, "Reword the task, or choose another model.")
        if self.stop_reason in ("max_tokens", "max_turn_requests"):
            cause = f"Kiro cut the turn short ({self.stop_reason})"
            raise KiroError(ErrorCode.TURN_LIMIT, cause, "Run again: the session goes on from there.")
        if self.stop_reason in ("cancelled", "error"):
            raise KiroError(
                ErrorCode.SERVICE_FAULT, f"Kiro ended the turn by itself ({self.stop_reason})", "Try again."
            )
        if not self._has_replied and not self.tool_calls:
            cause = "Kiro ended the turn with no reply and no tool call"
            raise KiroError(ErrorCode.EMPTY_TURN, cause, "Run `paperclip-kiro doctor`, and check the agent's prompt.")
        if self.stop_reason != "end_turn":
            self._warn(f'Kiro ended the turn for a reason that is new to this adapter: "{self.stop_reason}".')

    def _on_tool_update(self, session_id: str, update: Json, is_ours: bool) -> None:
        call_id = text_at(update, "toolCallId")
        known = self.call(session_id, call_id)
        if known and not known.is_open:
            return
        call = self._calls[session_id, call_id] = known or ToolCall()
        call.absorb(update)
        if not known:
            self._emit(ToolStarted(call_id, call.title or "Tool", arguments_of(update)))
            if is_ours:
                self.tool_calls += 1
                self._message, self._message_chars = [], 0
        if (status := text_at(update, "status")) in ("completed", "failed", "cancelled"):
            self._emit(call.close(call_id, update, failed=status != "completed"))

    def _on_info(self, meta: Json) -> None:
        """v3's. Its `session_usage` is the session's running total, and is never counted."""
        kind = text_at(meta, "kind")
        if kind == "turn_completion":
            self._meter(list_at(meta, "promptTurnSummaries"), "usage")
        elif kind == "model_fallback":
            self._on_model_fallback(meta)
        elif kind.startswith("summarization_"):
            self._on_compaction(kind.removeprefix("summarization_"))

    def _meter(self, entries: list[object], key: str) -> None:
        for entry in entries:
            amount = amount_at(entry, key)
            if amount is not None and text_at(entry, "unit").lower() in ("credit", "credits", ""):
                self.add_credits(amount)

    def _on_model_fallback(self, details: Json) -> None:
        self._model_fell_back = True
        self.model = text_at(details, "to")[:100] or self.model
        self._warn(f"Kiro fell back to {text_at(details, 'to') or 'another model'} for this turn.")

    def _on_compaction(self, stage: str) -> None:
        if stage == "completed":
            self._emit(Notice("info", "Kiro compacted the conversation."))
        elif stage == "failed":
            self._warn("Kiro failed to compact the conversation.")

    def _warn(self, text: str) -> None:
        if text:
            self._emit(Notice("warning", text))
