"""What a caller is told when a call is refused or a run fails.

The core's messages about a run can quote paths, session ids and Kiro's output. So a problem has only its code, with
our words, and the run's result gives the cause apart, as `detail`.
"""

import secrets
import traceback
from enum import StrEnum, auto

from .. import diagnostics
from ..contract.config_form import named
from ..contract.errors import ErrorCode
from ..contract.model import Model

logger = diagnostics.get_logger(__name__)


class Code(StrEnum):
    INVALID_ARGUMENT = auto()
    SETTINGS_REQUIRED = auto()
    SETTINGS_IMMUTABLE = auto()
    INVALID_WORKSPACE = auto()
    UNKNOWN_MODEL = auto()
    AMBIGUOUS_MODEL = auto()
    MODELS_UNAVAILABLE = auto()
    SANDBOX_UNAVAILABLE = auto()
    UNKNOWN_SESSION = auto()
    SESSION_BUSY = auto()
    SESSION_CLOSED = auto()
    TOO_MANY_RUNS = auto()
    STALE_RUN_ID = auto()
    AMBIGUOUS_RUN = auto()
    RUN_INTERRUPTED = auto()

    @property
    def retryable(self) -> bool:
        """Whether the same call can succeed later. An interrupted one might, but would repeat its work."""
        return self in (Code.SESSION_BUSY, Code.TOO_MANY_RUNS, Code.MODELS_UNAVAILABLE)


class Problem(Model):
    code: str
    retryable: bool
    remediation: str
    diagnostic_id: str


class RefusedError(Exception):
    def __init__(self, code: Code, remediation: str) -> None:
        super().__init__(remediation)
        self.code = code
        self.remediation = remediation


_SEND_AGAIN = "Check what was done, then send a message again."
_DETAIL = "The run's result has the cause in `detail`."
_AFRESH = "To go on without them, send a message that gives the context it needs, with allowFresh: true."
_THEN_AFRESH = f"Kiro cannot resume the earlier messages after that. {_AFRESH}"
CLEARED_AFTER_ERRORS = (
    f"Kiro reported an error twice in a row, so its earlier messages are given up. {_DETAIL} {_AFRESH}"
)


def _change(key: str, how: str) -> str:
    return f"{how} {named(key)} in the server's --config, and restart the server."


_REMEDIATIONS: dict[Code | ErrorCode, str] = {
    Code.RUN_INTERRUPTED: f"The server stopped during the run, and the message is not resent. {_SEND_AGAIN}",
    Code.SESSION_BUSY: "Another Kiro has the session open, so the message was not sent. End that Kiro or its server, "
    "and send the message again. A Kiro that was killed can hold a session for a few minutes.",
    ErrorCode.CONFIG_INVALID: f"A setting is wrong. {_DETAIL} Correct the server's --config, and restart the server.",
    ErrorCode.PROFILE_INVALID: f"The Kiro profile is wrong. {_DETAIL} Correct it, and send the message again.",
    ErrorCode.PROFILE_NOT_LOADED: f"Kiro did not load its profile. {_DETAIL} Check it with `kiro-cli agent validate`.",
    ErrorCode.KIRO_MISSING: f"Kiro was not found. Install it, or {_change('command', 'set')}",
    ErrorCode.INSTALLATION_BROKEN: f"Kiro's installation is broken. {_DETAIL} Install Kiro CLI again.",
    ErrorCode.PROBE_FAILED: f"Kiro did not answer a question about itself. {_DETAIL} Run that command to see why.",
    ErrorCode.ACP_MISSING: "This Kiro has no ACP. Update it.",
    ErrorCode.ENGINE_MISSING: f"This Kiro lacks the engine. Update it, or {_change('agentEngine', 'clear')}",
    ErrorCode.NOT_LOGGED_IN: "Kiro is signed out. Run `kiro-cli login --use-device-flow`, and send the message again.",
    ErrorCode.ACCOUNT_BLOCKED: f"Kiro's service refuses this account. {_DETAIL} Ask its administrator, or use another.",
    ErrorCode.QUOTA_EXHAUSTED: "The plan's credits are spent. Wait for the reset, or add credits.",
    ErrorCode.CREDIT_LIMIT: f"A credit limit in the server's --config is reached. {_DETAIL} "
    "Raise it and restart the server, or wait for the reset.",
    ErrorCode.THROTTLED: f"Kiro's service is busy, so wait a little. {_SEND_AGAIN}",
    ErrorCode.SERVICE_FAULT: f"Kiro's service failed. {_SEND_AGAIN}",
    ErrorCode.BAD_MODEL: "Kiro does not offer this session's model. Start a session with one from kiro_models.",
    ErrorCode.CONTEXT_OVERFLOW: f"The earlier messages no longer fit the model's context. {_AFRESH}",
    ErrorCode.BAD_HISTORY: f"Kiro's service rejects the earlier messages. {_AFRESH}",
    ErrorCode.SESSION_LOST: f"Kiro cannot resume the earlier messages, so this one was not sent. {_DETAIL} "
    f"If that passes or can be undone, send the message again. {_AFRESH}",
    ErrorCode.REFUSAL: "The model refused. Reword the message.",
    ErrorCode.MCP_STARTUP: f"A required MCP server did not start. {_DETAIL} Repair it, and send the message again.",
    ErrorCode.PERMISSION_DENIED: f"Kiro asked for a tool that is not allowed. {_DETAIL} Ask for other work, "
    f"or {_change('permissionMode', 'loosen')} {_THEN_AFRESH}",
    ErrorCode.RUN_TIMEOUT: f"The run took too long. Ask for less, or {_change('timeoutSec', 'raise')}",
    ErrorCode.STARTUP_TIMEOUT: f"Kiro was slow to start. Try again, or {_change('startupTimeoutSec', 'raise')}",
    ErrorCode.IDLE_TIMEOUT: f"Kiro was silent for {named('idleTimeoutSec')}. {_SEND_AGAIN}",
    ErrorCode.TOOL_TIMEOUT: f"One of Kiro's tools was silent for {named('toolTimeoutSec')}. {_SEND_AGAIN}",
    ErrorCode.TOOL_LIMIT: f"The run passed {named('maxToolCalls')}. Unless Kiro is looping, ask it to continue.",
    ErrorCode.CANCELLED: "The run was cancelled. The session takes a new message unless it was closed.",
    ErrorCode.CRASHED: f"Kiro ended before it had answered. {_SEND_AGAIN}",
    ErrorCode.PROTOCOL: f"Kiro sent something that cannot be read. {_DETAIL} Update Kiro and paperclip-kiro.",
    ErrorCode.EMPTY_TURN: f"Kiro ended its turn with no reply. {_SEND_AGAIN}",
    ErrorCode.TURN_LIMIT: "Kiro reached its limit for one turn. Ask it to continue.",
    ErrorCode.STORAGE: "Check that the state folder and the Kiro home are writable and have space.",
    ErrorCode.INTERNAL: "Please report this as a bug, with the server's stderr.",
}
_OTHERWISE = f"Kiro reported an error. {_DETAIL} Put that right, and send a message again."


def report(code: Code | ErrorCode, where: str, remediation: str | None = None) -> Problem:
    """Writes the one line on stderr that the problem's `diagnosticId` leads to."""
    problem = Problem(
        code=code.upper(),
        # A heartbeat may be retried in a fresh session. Here that is the caller's choice.
        retryable=code.retryable and not (isinstance(code, ErrorCode) and code.spoils_session),
        remediation=remediation or _REMEDIATIONS.get(code, _OTHERWISE),
        diagnostic_id=secrets.token_hex(6),
    )
    logger.warning("diagnostic %s: %s in %s", problem.diagnostic_id, problem.code, where)
    return problem


def report_fault(fault: Exception, where: str) -> Problem:
    """A bug is named by its type and place, since its message could hold anything."""
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    return report(ErrorCode.INTERNAL, f"{where}: {type(fault).__name__} in {frame.name}, line {frame.lineno}")
