"""Runs a prompt from start to end."""

from collections.abc import Callable

from .. import models
from ..errors import RpcError
from ..scenario import step_kind
from ..stdio import Json
from ..world import World
from .dialect import Dialect
from .steps import Steps
from .turn import Turn, TurnFailedError, TurnStoppedError, text_chunk
from .v2 import V2Dialect
from .v3 import V3Dialect

DEFAULT_STEPS: list[Json] = [{"say": "This is a simulated reply from paperclip-kiro-sim."}]
V2_SLASH_COMMANDS = (
    "/agent",
    "/chat",
    "/clear",
    "/code",
    "/compact",
    "/context",
    "/model",
    "/tools",
    "/usage",
)
V3_USAGE_PROMPT_CREDITS = 0.05
OPENING_CHARS = 300
TITLE_CHARS = 80


def play(turn: Turn, respond: Callable[[Json | RpcError], None]) -> None:
    """Play the turn, and pass the prompt's result or error to `respond`."""
    dialect = V3Dialect(turn) if turn.session.engine == "v3" else V2Dialect(turn)
    _record_prompt(turn)
    dialect.begin()
    try:
        _play_steps(dialect)
    except TurnStoppedError as stop:
        turn.stop_reason = stop.reason
    except TurnFailedError as failure:
        turn.stop_reason, turn.failure = "error", failure
    record = turn.session.record
    record.credits += sum(turn.credits)
    if turn.reply:
        record.history.append(text_chunk("agent_message_chunk", "".join(turn.reply)))

    def save_and_respond() -> None:
        turn.session.save()
        padding = {"_meta": {"padding": "x" * turn.response_padding}} if turn.response_padding else {}
        respond(dialect.error(turn.failure) if turn.failure else {"stopReason": turn.stop_reason, **padding})

    dialect.end(save_and_respond)


def _record_prompt(turn: Turn) -> None:
    session, record = turn.session, turn.session.record
    record.title = record.title or " ".join(turn.text.split())[:TITLE_CHARS]
    record.prompts += 1
    record.history.append(text_chunk("user_message_chunk", turn.text))
    session.save()
    session.world.state.journal(
        "prompt",
        lane=turn.lane,
        engine=session.engine,
        sessionId=session.id,
        text=turn.text,
        images=turn.images,
        agent=session.agent.name,
        profile=session.agent.profile,
        profilePath=session.agent.path,
        model=record.model,
        effort=record.effort,
        mcpServers=session.servers.definitions,
    )


def _play_steps(dialect: Dialect) -> None:
    turn, player = dialect.turn, Steps(dialect)
    steps = _steps_for(turn)
    for index, step in enumerate(steps):
        try:
            turn.pause(0)
            player.play(step)
        except TurnStoppedError:
            if turn.session.engine == "v3" and turn.cancelled.is_set() and not turn.has_output:
                rest = [each for each in steps[index:] if step_kind(each) not in ("sleep", "hang")]
                turn.session.record.unanswered = {"text": turn.text, "steps": rest}
            raise


def _steps_for(turn: Turn) -> list[Json]:
    session, first_word = turn.session, turn.text.partition(" ")[0].strip()
    if session.engine != "v3" and first_word in V2_SLASH_COMMANDS:
        return []  # run as a command, so the model never sees it
    if not models.is_available(session.record.model, session.world.scenario):
        advice = "" if session.engine == "v3" else ". Please use '/model' to select a different model and try again."
        raise TurnFailedError(f"The model '{session.record.model}' is not available{advice}")
    steps = [*_left_over_steps(turn), *_scripted_steps(session.world, turn.text)]
    if first_word == "/usage" and not any("credits" in step for step in steps):
        return [{"credits": V3_USAGE_PROMPT_CREDITS}, *steps]  # to v3 this is a paid prompt like any other
    return steps


def _left_over_steps(turn: Turn) -> list[Json]:
    """v3 goes back to a prompt that was cancelled before any output, unless it is told not to."""
    record = turn.session.record
    unanswered, record.unanswered = record.unanswered, None
    if not unanswered or "cancelled" in turn.text[:OPENING_CHARS].lower():
        return []
    turn.session.world.state.journal("carriedOut", text=unanswered["text"])
    return list(unanswered["steps"])


def _scripted_steps(world: World, prompt: str) -> list[Json]:
    turns = world.scenario.turns
    chosen = next((turn for turn in turns if "when" in turn and turn["when"] in prompt), None)
    if chosen is None and (queue := [turn for turn in turns if "when" not in turn]):
        chosen = queue[min(world.state.take_number("turn"), len(queue) - 1)]
    return DEFAULT_STEPS if chosen is None else chosen.get("steps", [])
