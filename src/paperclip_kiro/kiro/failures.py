"""Kiro's error texts, sorted into our codes. Only what Kiro itself reports comes here, never a reply."""

import json
import re

from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import text_at
from ..credits.limits import QUOTA_REMEDY
from ..rpc import RpcError

LOGIN_REMEDY = "Run `kiro-cli login --use-device-flow` as the user who runs the adapter, or set KIRO_API_KEY."
SESSION_LOCKED = re.compile(r"active in another process", re.I)

_TRY_LATER = "Try again later."
_NEXT_RUN_IS_FRESH = "The session is cleared, so the next run starts a fresh one."
# The first match wins. v3's errorType is matched along with the message.
_KINDS = (
    (
        ErrorCode.QUOTA_EXHAUSTED,
        r"(Usage|Overage)LimitReached|usage limit|overage limit|limit for overages|monthly request limit"
        r"|MONTHLY_REQUEST_COUNT",
        "Kiro's quota is spent",
        QUOTA_REMEDY,
    ),
    (
        ErrorCode.NOT_LOGGED_IN,
        r"not logged in|not signed in|sign in to kiro|authentication required|bearer token .* is invalid"
        r"|invalid token|token is invalid|AccessDenied|SignInRequired|Unauthenticated|Token(Expired|Invalid)"
        r"|access denied\. please check|login --use-device-flow",
        "Kiro is not signed in",
        LOGIN_REMEDY,
    ),
    (
        ErrorCode.THROTTLED,
        r"throttl|too many requests|rate limit|request quota exceeded|high traffic|temporarily unavailable",
        "Kiro is being throttled",
        _TRY_LATER,
    ),
    (
        ErrorCode.BAD_MODEL,
        r"model '[^']*' (is not available|does not exist)|invalid model id",
        "Kiro cannot use the model",
        "Choose one that `paperclip-kiro models` lists.",
    ),
    (
        ErrorCode.CONTEXT_OVERFLOW,
        r"context ?window ?(has )?(overflow|exceeded)|too large to send",
        "The conversation no longer fits the model's context",
        _NEXT_RUN_IS_FRESH,
    ),
    (
        ErrorCode.BAD_HISTORY,
        r"improperly formed request",
        "Kiro's service rejects the session",
        _NEXT_RUN_IS_FRESH,
    ),
    (
        ErrorCode.PROFILE_NOT_LOADED,
        r"failed to set agent|no agent with name|agent \"[^\"]*\" not found",
        "Kiro did not load the agent's profile",
        "Check the profile with `kiro-cli agent validate`.",
    ),
    (
        ErrorCode.PERMISSION_DENIED,
        r"tool approval required",
        "Kiro needed a tool that is not trusted",
        "Name the tool in trustTools, or loosen permissionMode.",
    ),
    (
        ErrorCode.SERVICE_FAULT,
        r"InternalServerError|\bTRANSIENT\b|temporary error|service failed to process|failed to generate a response"
        r"|dispatch failure|stream timed out|already in progress|service error",
        "Kiro's service failed",
        _TRY_LATER,
    ),
)


def classify(text: str, hints: str = "") -> KiroError | None:
    for code, pattern, cause, remedy in _KINDS:
        if re.search(pattern, f"{hints} {text[:20_000]}", re.I):
            return KiroError(code, f"{cause}: {text.strip()}", remedy)
    return None


def from_text(text: str, hints: str = "") -> KiroError:
    return classify(text, hints) or KiroError(
        ErrorCode.UNCLASSIFIED,
        f"Kiro reported an error: {text.strip()}",
        "Run `paperclip-kiro doctor`, and see Kiro's own log.",
    )


def from_rpc(error: RpcError) -> KiroError:
    return from_text(describe(error), f"{text_at(error.data, 'errorType')} {text_at(error.data, 'retryErrorType')}")


def describe(error: RpcError) -> str:
    """v2 puts the cause in `data`, and v3 in the message."""
    detail = error.data if isinstance(error.data, str) else text_at(error.data, "details")
    if error.message == "Internal error" and detail:
        return detail
    return ": ".join(filter(None, [error.message, detail])) or json.dumps(text_at(error.data, "errorType"))


def cannot_start(program: str, error: OSError) -> KiroError:
    return KiroError(
        ErrorCode.KIRO_MISSING,
        f"Cannot start {program}: {error.strerror or error}",
        "Check that it runs for the user who runs the adapter, or correct command.",
    )


def needs_a_person(denial: str) -> KiroError:
    return KiroError(
        ErrorCode.PERMISSION_DENIED,
        f"nonInteractivePermissions is fail, and a request was left open. {denial}",
        "Name the tool in trustTools, or loosen permissionMode.",
    )


def mcp_did_not_start(detail: str) -> KiroError:
    return KiroError(
        ErrorCode.MCP_STARTUP,
        f"requireMcpStartup is on, and an MCP server did not start: {detail}",
        "Repair or disable the server, or turn requireMcpStartup off.",
    )
