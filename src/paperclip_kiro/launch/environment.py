"""Kiro's environment: a few of the server's variables, then the agent's, then the run's."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..contract.errors import config_error
from ..contract.events import Warn
from ..contract.loose import Json, list_at, object_at, text_at
from ..contract.request import ExecutionContext
from .endpoint import ENDPOINT_VARIABLES, Origin

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_INHERITED = frozenset(
    {
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TEMP", "TMP"),
        *("LANG", "LANGUAGE", "TZ", "__CF_USER_TEXT_ENCODING"),
        *_PROXIES,
        *(name.lower() for name in _PROXIES),
        *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
        *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
        "DBUS_SESSION_BUS_ADDRESS",
    }
)
_INHERITED_PREFIXES = ("LC_", "XDG_", "KIRO_")
SET_IN_EVERY_RUN = tuple(
    f"PAPERCLIP_{name}" for name in ("API_KEY", "API_URL", "RUNTIME_API_URL", "RUN_ID", "AGENT_ID", "COMPANY_ID")
)
_FROM_WAKE = {
    "PAPERCLIP_WAKE_REASON": "wakeReason",
    "PAPERCLIP_APPROVAL_ID": "approvalId",
    "PAPERCLIP_APPROVAL_STATUS": "approvalStatus",
}
_FROM_WORKSPACE = {
    "PAPERCLIP_WORKSPACE_SOURCE": "source",
    "PAPERCLIP_WORKSPACE_STRATEGY": "strategy",
    "PAPERCLIP_WORKSPACE_ID": "workspaceId",
    "PAPERCLIP_WORKSPACE_REPO_URL": "repoUrl",
    "PAPERCLIP_WORKSPACE_REPO_REF": "repoRef",
    "PAPERCLIP_WORKSPACE_BRANCH": "branchName",
    "PAPERCLIP_WORKSPACE_WORKTREE_PATH": "worktreePath",
}
# Linux refuses to start a program with a longer variable.
_LONGEST_VARIABLE_BYTES = 128 * 1024 - 2


def agent_variables(configured: Json, warn: Warn) -> dict[str, str]:
    variables = {}
    for name, value in configured.items():
        if text_at(value, "type") == "plain":
            value = value.get("value")
        if isinstance(value, dict):
            warn(f"env.{name} is a reference that only Paperclip can resolve, so it is left out here.")
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value)
            if not _can_be_passed(name, text):
                raise config_error(
                    f"env.{name} cannot be passed to a program",
                    "Keep = out of its name, and its value to less than 128 KiB of text without NUL.",
                )
            variables[name] = text
    return variables


def inherited_variables(server_env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in server_env.items() if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
    }


def with_run_variables(env: Mapping[str, str], run: ExecutionContext, cwd: Path, endpoint: Origin) -> dict[str, str]:
    """An identity variable that this run does not set is removed, not left to the agent's env."""
    wake, workspace = run.context, object_at(run.context, "paperclipWorkspace")
    identity = {
        "PAPERCLIP_API_KEY": run.auth_token or "",
        "PAPERCLIP_RUN_ID": run.run_id,
        "PAPERCLIP_AGENT_ID": run.agent.id,
        "PAPERCLIP_COMPANY_ID": run.agent.company_id,
        "PAPERCLIP_TASK_ID": run.task_id,
        "PAPERCLIP_WAKE_COMMENT_ID": text_at(wake, "wakeCommentId") or text_at(wake, "commentId"),
        "PAPERCLIP_LINKED_ISSUE_IDS": ",".join(map(str, list_at(wake, "issueIds"))),
        "PAPERCLIP_WAKE_PAYLOAD_JSON": "",
        "PAPERCLIP_ISSUE_WORK_MODE": "",
        "PAPERCLIP_WORKSPACE_CWD": str(cwd),
        **{name: text_at(wake, key) for name, key in _FROM_WAKE.items()},
        **{name: text_at(workspace, key) for name, key in _FROM_WORKSPACE.items()},
        **dict.fromkeys(ENDPOINT_VARIABLES, ""),
        **run.run_env,
        "PAPERCLIP_API_URL": str(endpoint),
        "PAPERCLIP_RUNTIME_API_URL": str(endpoint),
    }
    if agent_home := text_at(workspace, "agentHome"):
        identity["AGENT_HOME"] = agent_home
    direct = [*env.get("NO_PROXY", "").split(","), *env.get("no_proxy", "").split(",")]
    direct += ["localhost", "127.0.0.1", "::1", endpoint.host]
    # A star means "every host" only where it stands alone.
    no_proxy = "*" if "*" in direct else ",".join(dict.fromkeys(filter(None, map(str.strip, direct))))
    return (
        {name: value for name, value in env.items() if name not in identity}
        | {name: value for name, value in identity.items() if value and _can_be_passed(name, value)}
        | {"NO_PROXY": no_proxy, "no_proxy": no_proxy}
    )


def _can_be_passed(name: str, value: str) -> bool:
    try:
        entry = f"{name}={value}".encode(errors="surrogateescape")
    except UnicodeError:
        return False
    return bool(name) and "=" not in name and b"\0" not in entry and len(entry) <= _LONGEST_VARIABLE_BYTES
