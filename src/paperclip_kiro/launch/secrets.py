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
        # Paperclip names the variables that it filled from its secret store, whatever they are called.
        stored = list_at(context.context, "paperclipSecrets", "manifest")
        secrets += [text_at(env, text_at(entry, "envKey")) for entry in stored]
        secrets += [context.auth_token or "", *(server.token for server in context.runtime_mcp)]
        secrets += secrets_in(context.run_env)
    redactor = Redactor()
    redactor.add(secrets)
    return redactor
