"""What a caller is told when a call is refused or a run fails.

The core's messages can quote paths, session ids and Kiro's output. So only its codes come through, with our words.
"""

import logging
import secrets
import traceback
from enum import StrEnum, auto

from ..contract.errors import ErrorCode
from ..contract.model import Model

logger = logging.getLogger(__name__)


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


DOCTOR = "Run `paperclip-kiro doctor` with the server's --config to see why."
_SEND_AGAIN = "Check what was done, then send a message again."
_FRESH_START = "The next message starts a new Kiro session, so give it the context that it needs."
_REMEDIATIONS: dict[Code | ErrorCode, str] = {
    Code.RUN_INTERRUPTED: f"The server stopped during the run, and the message is not resent. {_SEND_AGAIN}",
    ErrorCode.KIRO_MISSING: "Install Kiro CLI, or set command in the server's --config.",
    ErrorCode.ACP_MISSING: "This Kiro has no ACP. Update it.",
    ErrorCode.NOT_LOGGED_IN: "Sign in with `kiro-cli login --use-device-flow`.",
    ErrorCode.QUOTA_EXHAUSTED: "The plan's credits are spent. Wait for the reset, or add credits.",
    ErrorCode.CREDIT_LIMIT: "A credit limit in the server's --config is reached. Raise it, or wait for the reset.",
    ErrorCode.THROTTLED: f"Kiro's service is busy, so wait a little. {_SEND_AGAIN}",
    ErrorCode.SERVICE_FAULT: f"Kiro's service failed. {_SEND_AGAIN}",
    ErrorCode.BAD_MODEL: "Kiro does not offer this session's model. Start a session with one from kiro_models.",
    ErrorCode.CONTEXT_OVERFLOW: f"The conversation outgrew the model's context. {_FRESH_START}",
    ErrorCode.BAD_HISTORY: f"Kiro rejected the conversation's history. {_FRESH_START}",
    ErrorCode.REFUSAL: "The model refused. Reword the message.",
    ErrorCode.PERMISSION_DENIED: "Kiro asked for a tool that permissionMode in the server's --config denies.",
    ErrorCode.RUN_TIMEOUT: "The run passed timeoutSec. Ask for less, or raise it in the server's --config.",
    ErrorCode.IDLE_TIMEOUT: f"Kiro was silent for idleTimeoutSec. {_SEND_AGAIN}",
    ErrorCode.CANCELLED: "The run was cancelled. The session takes a new message unless it was closed.",
    ErrorCode.CRASHED: f"Kiro ended before it had answered. {_SEND_AGAIN}",
    ErrorCode.EMPTY_TURN: f"Kiro ended its turn with no reply. {_SEND_AGAIN}",
    ErrorCode.TURN_LIMIT: "Kiro reached its limit for one turn. Ask it to continue.",
    ErrorCode.STORAGE: "Check that the state folder and the Kiro home are writable and have space.",
    ErrorCode.INTERNAL: "Please report this as a bug, with the server's stderr.",
}


def report(code: Code | ErrorCode, where: str, remediation: str | None = None) -> Problem:
    """Writes the one line on stderr that the problem's `diagnosticId` leads to."""
    problem = Problem(
        code=code.upper(),
        retryable=code.retryable,
        remediation=remediation or _REMEDIATIONS.get(code, DOCTOR),
        diagnostic_id=secrets.token_hex(6),
    )
    logger.warning("diagnostic %s: %s in %s", problem.diagnostic_id, problem.code, where)
    return problem


def report_fault(fault: Exception, where: str) -> Problem:
    """A bug is named by its type and place, since its message could hold anything."""
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    return report(ErrorCode.INTERNAL, f"{where}: {type(fault).__name__} in {frame.name}, line {frame.lineno}")
