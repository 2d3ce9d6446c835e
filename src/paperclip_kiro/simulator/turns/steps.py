"""Carries out each kind of scenario step."""

import os
import re
from collections.abc import Callable

from .. import stdio
from ..permissions import Action, judge
from ..scenario import step_kind
from ..stdio import Json
from . import tools
from .daemon import leave_daemon
from .dialect import Dialect, option
from .tools import Call, Result
from .turn import TurnFailedError, TurnStoppedError

JOURNALED_OUTPUT_CHARS = 2000
# The first text is Kiro's; its wording for the other two is not on record.
REFUSALS = {
    "ask": "User denied tool execution",
    "deny": "Tool use was denied by the agent's configuration",
    "missing": "Tool is not available to this agent",
}
RETRY_TYPES = {
    "ServiceThrottleError": "THROTTLING",
    "ClientThrottleError": "THROTTLING",
    "ModelThrottleError": "THROTTLING",
    "InternalServerError": "TRANSIENT",
}


class Steps:
    """The step with the main key `bigOutput` is the method `_big_output`, and so on."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._turn = dialect.turn
        self._session = dialect.turn.session
        self._state = self._session.world.state

    def play(self, step: Json) -> None:
        method = "_" + re.sub("[A-Z]", r"_\g<0>", step_kind(step)).lower()
        getattr(self, method)(step)

    # Text

    def _say(self, step: Json) -> None:
        chunks = [step["say"]] if isinstance(step["say"], str) else step["say"]
        for index, chunk in enumerate([expand(str(each)) for each in chunks] * step.get("repeat", 1)):
            self._turn.pause(step.get("delay", 0) if index else 0)
            self._turn.has_output = True
            self._turn.reply.append(chunk)
            self._dialect.chunk("agent_message_chunk", chunk)

    def _think(self, step: Json) -> None:
        self._turn.has_output = True
        self._dialect.chunk("agent_thought_chunk", expand(step["think"]))

    def _ask(self, step: Json) -> None:
        self._turn.has_output = True
        self._dialect.ask_user(step["ask"], step.get("options", ["Yes", "No"]))

    # Tools

    def _shell(self, step: Json) -> None:
        self._use(Call(Action("shell", step["shell"])), lambda: tools.run_shell(self._turn, step["shell"]))

    def _write(self, step: Json) -> None:
        path, text = self._absolute(step["write"]), step.get("text", "")
        call = Call(Action("write", path), text, tools.existing_text(path))
        self._use(call, lambda: tools.write_file(path, text))

    def _read(self, step: Json) -> None:
        path = self._absolute(step["read"])
        self._use(Call(Action("read", path)), lambda: tools.read_file(path))

    def _mcp(self, step: Json) -> None:
        server, tool, arguments = step["mcp"], step["tool"], step.get("arguments", {})
        call = Call(Action(f"@{server}/{tool}", f"{server}/{tool}"), arguments=arguments)
        self._use(call, lambda: tools.call_mcp(self._turn, server, tool, arguments))

    def _subagent(self, step: Json) -> None:
        call = Call(Action("subagent", "A simulated task"))
        amounts = [step["credits"]] if "credits" in step else []

        def work() -> Result:
            self._state.add("credits", sum(amounts))
            self._dialect.run_subagent(call, step["subagent"], amounts)
            return Result(step["subagent"])

        self._use(call, work)

    def _absolute(self, path: str) -> str:
        return os.path.abspath(os.path.join(self._session.cwd, path))

    def _use(self, call: Call, work: Callable[[], Result]) -> None:
        self._turn.has_output = True
        self._dialect.announce(call)
        refusal = self._refusal(call)
        try:
            result = Result(refusal, failed=True) if refusal else work()
        except OSError as error:
            result = Result(str(error), failed=True)
        self._journal_tool(call.action.tool, result)
        self._dialect.conclude(call, result)

    def _refusal(self, call: Call) -> str | None:
        session = self._session
        verdict = judge(call.action, session.agent, session.engine, session.trusted)
        choice = self._dialect.seek_permission(call) if verdict == "ask" else None
        if choice == "allow_always":
            session.trusted.append(call.action.tool)
        return None if choice in ("allow_once", "allow_always") else REFUSALS.get(verdict)

    def _journal_tool(self, name: str, result: Result) -> None:
        output = (result.text + result.stderr)[:JOURNALED_OUTPUT_CHARS]
        self._state.journal("tool", name=name, status="failed" if result.failed else "completed", output=output)

    # Credits, waiting and endings

    def _credits(self, step: Json) -> None:
        # Charged now, so that a killed process has spent what it never reports.
        self._state.add("credits", step["credits"])
        self._turn.credits.append(step["credits"])

    def _sleep(self, step: Json) -> None:
        self._turn.pause(step["sleep"])

    def _hang(self, step: Json) -> None:
        self._turn.pause(None if step["hang"] else 0)

    def _error(self, step: Json) -> None:
        error_type = step.get("errorType", TurnFailedError.error_type)
        retry_type = step.get("retryErrorType", RETRY_TYPES.get(error_type, TurnFailedError.retry_type))
        raise TurnFailedError(step["error"], error_type, retry_type, step.get("exit"))

    def _stop(self, step: Json) -> None:
        raise TurnStoppedError(step["stop"])

    def _crash(self, step: Json) -> None:
        os._exit(step["crash"])

    # Arbitrary and oversized output

    def _stderr(self, step: Json) -> None:
        for _ in range(step.get("repeat", 1)):
            stdio.err_line(expand(step["stderr"]))

    def _raw(self, step: Json) -> None:
        stdio.out(step["raw"].replace("${SESSION}", self._session.id) + "\n")

    def _raw_hex(self, step: Json) -> None:
        stdio.out(bytes.fromhex(step["rawHex"]) + b"\n")

    def _update(self, step: Json) -> None:
        self._turn.send(step["update"])

    def _notify(self, step: Json) -> None:
        self._turn.peer.notify(step["notify"], {"sessionId": self._session.id, **step.get("params", {})})

    def _request(self, step: Json) -> None:
        self._turn.request(step["request"], step.get("params", {}))

    def _big_output(self, step: Json) -> None:
        call, text = Call(Action("read", self._absolute("big.txt"))), "x" * step["bigOutput"]
        self._turn.has_output = True
        self._dialect.announce(call)
        self._journal_tool("read", Result(text))
        output = {"message": text} if self._session.engine == "v3" else {"items": [{"Text": text}]}
        ending = {"toolCallId": call.id, "status": "completed", "rawOutput": output}
        self._turn.send({"sessionUpdate": "tool_call_update", **ending})

    def _big_request(self, step: Json) -> None:
        padding = {"command": "x" * step["bigRequest"]}
        call = {"toolCallId": tools.new_call_id(), "title": "A large request", "rawInput": padding}
        options = [option("allow_once", "Yes", "allow_once"), option("reject_once", "No", "reject_once")]
        self._turn.request("session/request_permission", {"toolCall": call, "options": options})

    def _big_response(self, step: Json) -> None:
        self._turn.response_padding = step["bigResponse"]

    def _daemon(self, step: Json) -> None:
        if step["daemon"]:
            self._state.journal("daemon", daemonPid=leave_daemon(hold_stdout=step.get("holdStdout", False)))


def expand(text: str) -> str:
    """Replace ${NAME} with an environment variable, and ${NAME:a:b} with a slice of it."""

    def value(match: re.Match[str]) -> str:
        start, stop = (int(bound) if bound else None for bound in match.groups()[1:])
        return os.environ.get(match[1], "")[start:stop]

    return re.sub(r"\$\{(\w+)(?::(-?\d+)?:(-?\d+)?)?\}", value, text)
