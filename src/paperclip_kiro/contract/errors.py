"""Every way a run can fail, and what the host should do about it."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

ErrorFamily = Literal["transient_upstream", "provider_quota", "model_refusal"]


class ErrorCode(StrEnum):
    REMOTE_TARGET = "kiro_remote_unsupported"
    CONFIG_INVALID = "kiro_config_invalid"
    PROFILE_INVALID = "kiro_profile_invalid"
    PROFILE_NOT_LOADED = "kiro_profile_not_loaded"
    KIRO_MISSING = "kiro_not_found"
    INSTALLATION_BROKEN = "kiro_installation_broken"
    SANDBOX_UNAVAILABLE = "kiro_sandbox_unavailable"
    PROBE_FAILED = "kiro_probe_failed"
    ACP_MISSING = "kiro_acp_unavailable"
    ENGINE_MISSING = "kiro_engine_unavailable"
    NOT_LOGGED_IN = "kiro_not_logged_in"
    ACCOUNT_BLOCKED = "kiro_account_blocked"
    QUOTA_EXHAUSTED = "kiro_quota_exhausted"
    CREDIT_LIMIT = "kiro_credit_limit"
    THROTTLED = "kiro_throttled"
    SERVICE_FAULT = "kiro_service_error"
    BAD_MODEL = "kiro_model_unavailable"
    CONTEXT_OVERFLOW = "kiro_context_overflow"
    BAD_HISTORY = "kiro_session_corrupt"
    SESSION_LOST = "kiro_session_lost"
    REFUSAL = "kiro_refusal"
    MCP_STARTUP = "kiro_mcp_startup"
    PERMISSION_DENIED = "kiro_permission_denied"
    RUN_TIMEOUT = "kiro_timeout"
    STARTUP_TIMEOUT = "kiro_startup_timeout"
    IDLE_TIMEOUT = "kiro_idle_timeout"
    TOOL_TIMEOUT = "kiro_tool_timeout"
    TOOL_LIMIT = "kiro_tool_limit"
    CANCELLED = "kiro_cancelled"
    CRASHED = "kiro_crashed"
    PROTOCOL = "kiro_protocol_error"
    EMPTY_TURN = "kiro_empty_turn"
    TURN_LIMIT = "kiro_turn_limit"
    STORAGE = "kiro_storage_error"
    UNCLASSIFIED = "kiro_error"
    INTERNAL = "kiro_internal_error"

    @property
    def family(self) -> ErrorFamily | None:
        return _FAMILIES.get(self)

    @property
    def retryable(self) -> bool:
        """Whether the same wake can succeed later with nobody stepping in."""
        return self.family in ("transient_upstream", "provider_quota")

    @property
    def is_deadline(self) -> bool:
        return self in (
            ErrorCode.RUN_TIMEOUT,
            ErrorCode.STARTUP_TIMEOUT,
            ErrorCode.IDLE_TIMEOUT,
            ErrorCode.TOOL_TIMEOUT,
        )

    @property
    def concerns_account(self) -> bool:
        """Whether every session would fail alike, until a person sees to the sign-in."""
        return self in (ErrorCode.NOT_LOGGED_IN, ErrorCode.ACCOUNT_BLOCKED)

    @property
    def spoils_session(self) -> bool:
        return self in (ErrorCode.CONTEXT_OVERFLOW, ErrorCode.BAD_HISTORY)


_FAMILIES: dict[ErrorCode, ErrorFamily] = {
    ErrorCode.QUOTA_EXHAUSTED: "provider_quota",
    ErrorCode.CREDIT_LIMIT: "provider_quota",
    ErrorCode.THROTTLED: "transient_upstream",
    ErrorCode.SERVICE_FAULT: "transient_upstream",
    ErrorCode.CONTEXT_OVERFLOW: "transient_upstream",
    ErrorCode.BAD_HISTORY: "transient_upstream",
    ErrorCode.STARTUP_TIMEOUT: "transient_upstream",
    ErrorCode.IDLE_TIMEOUT: "transient_upstream",
    ErrorCode.TOOL_TIMEOUT: "transient_upstream",
    ErrorCode.CRASHED: "transient_upstream",
    ErrorCode.TURN_LIMIT: "transient_upstream",
    ErrorCode.REFUSAL: "model_refusal",
}


class KiroError(Exception):
    """A failure with a stable code, its cause, and what to do about it."""

    def __init__(self, code: ErrorCode, cause: str, remedy: str, *, retry_not_before: datetime | None = None) -> None:
        self.code = code
        self.cause = cause if cause.endswith((".", "!", "?")) else f"{cause}."
        self.remedy = remedy
        self.retry_not_before = retry_not_before
        super().__init__(f"{self.cause} {remedy}")


def config_error(cause: str, remedy: str) -> KiroError:
    return KiroError(ErrorCode.CONFIG_INVALID, cause, remedy)


def profile_error(cause: str, remedy: str) -> KiroError:
    return KiroError(ErrorCode.PROFILE_INVALID, cause, remedy)


def storage_error(action: str, error: Exception) -> KiroError:
    reason = getattr(error, "strerror", None) or error
    return KiroError(
        ErrorCode.STORAGE,
        f"Cannot {action}: {reason}",
        "Free some space there, or make the folder writable for the user who runs the adapter.",
    )
