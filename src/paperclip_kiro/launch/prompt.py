"""What belongs to one wake. A lane picks the fresh or the resumed wording once it knows which it has."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..contract.config import AgentConfig
from ..contract.loose import dig, text_at
from ..contract.request import ExecutionContext, Image
from ..contract.session import SavedSession
from .history import render_history, unseen_messages

_DEFAULT_TEMPLATE = "You are the Paperclip agent {{agent.name}} ({{agent.id}}). Go on with your assigned work."
_API_NOTE = (
    "Reach Paperclip's API at $PAPERCLIP_API_URL/api. Send the headers "
    '"Authorization: Bearer $PAPERCLIP_API_KEY" and "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID", '
    "taking the values from your shell's environment each time, since they change between runs."
)
_CANCEL_NOTE = "The previous request was cancelled. Do not carry it out or continue it unless this message asks you to."


@dataclass(frozen=True)
class Prompts:
    fresh: str
    resumed: str
    images: Sequence[Image]


def build_prompts(run: ExecutionContext, config: AgentConfig, saved: SavedSession | None) -> Prompts:
    if run.prompt is not None:
        first, later = [run.prompt], [run.resumed_prompt or run.prompt]
    else:
        later = _render_wake(run, config)
        first = [_render(config.bootstrap_prompt_template or "", run), *later]
    unseen = unseen_messages(run.history, saved.history if saved else None) or ()
    return Prompts(
        fresh=_join(render_history(run.history), *first, _API_NOTE if run.auth_token else ""),
        resumed=_join(_CANCEL_NOTE if saved and saved.interrupted else "", render_history(unseen), *later),
        images=run.images,
    )


def _render_wake(run: ExecutionContext, config: AgentConfig) -> list[str]:
    """For hosts that bring no wording of their own. Under Paperclip, the shim brings the server's."""
    wake = run.context.get("paperclipWake")
    return [
        f"Why you were woken:\n```json\n{json.dumps(wake, indent=1, ensure_ascii=False)}\n```" if wake else "",
        text_at(run.context, "paperclipSessionHandoffMarkdown"),
        text_at(run.context, "paperclipTaskMarkdown"),
        _render(config.prompt_template or _DEFAULT_TEMPLATE, run),
    ]


def _render(template: str, run: ExecutionContext) -> str:
    data = {
        "agentId": run.agent.id,
        "companyId": run.agent.company_id,
        "runId": run.run_id,
        "agent": run.agent.to_json(),
        "company": {"id": run.agent.company_id},
        "run": {"id": run.run_id},
        "context": run.context,
    }

    def value(placeholder: re.Match[str]) -> str:
        found = dig(data, *placeholder[1].split("."))
        return found if isinstance(found, str) else "" if found is None else json.dumps(found, ensure_ascii=False)

    return re.sub(r"\{\{\s*([\w.-]+)\s*\}\}", value, template)


def _join(*sections: str) -> str:
    text = "\n\n".join(section.strip() for section in sections if section.strip())
    # Kiro runs a prompt that opens with one of these as a command of its own.
    return f"Message:\n{text}" if text.startswith(("/", "!", "@")) else text
