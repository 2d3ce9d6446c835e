"""The secrets that are known before the configuration is read, so that even its errors are covered."""

import os

from ..contract.loose import list_at, object_at, text_at
from ..contract.request import AgentContext, ExecutionContext
from ..transcript.redaction import Redactor, secrets_in, secrets_in_arguments


def redactor_for(context: AgentContext) -> Redactor:
    env = {name: text_at(value, "value") or value for name, value in object_at(context.config, "env").items()}
    secrets = secrets_in(os.environ) + secrets_in(env)
    for key in ("extraArgs", "extra_args"):
        secrets += secrets_in_arguments(list_at(context.config, key) or text_at(context.config, key).split(","))
    if isinstance(context, ExecutionContext):
        secrets += secrets_of_run(context)
    redactor = Redactor()
    redactor.add(secrets)
    return redactor


def secrets_of_run(run: ExecutionContext) -> list[str]:
    # Paperclip names the variables that it filled from its secret store, whatever they are called.
    names = (text_at(entry, "envKey") for entry in list_at(run.context, "paperclipSecrets", "manifest"))
    stored = [text_at(run.config, "env", name, "value") or text_at(run.config, "env", name) for name in names]
    return [*stored, run.auth_token or "", *(server.token for server in run.runtime_mcp), *secrets_in(run.run_env)]
