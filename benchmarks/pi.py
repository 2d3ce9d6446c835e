"""The real pi on the instant agent, beside a provider that answers at once."""

import subprocess
import time
from pathlib import Path
from statistics import median

from tests.pi.driver import Pi
from tests.rig import COMMAND

_INSTANT_PROVIDER = str(Path(__file__).with_name("pi_instant.js"))
_SECONDS_OPEN = 3


def measure_pi(bench, row, starts=31, conversations=9, later_turns=30):
    """Prints a row for each goal. The sides take turns, so that a busy moment slows all alike."""
    ours, bare = (bench.env | {"PI_CODING_AGENT_DIR": str(bench.folder / name)} for name in ("pi", "bare-pi"))
    ours["KIRO_CLI_CHAT"] = str(bench.agent)
    subprocess.run([COMMAND, "pi", "install"], env=ours, check=True, capture_output=True)
    with_kiro = ours, ["--model", "kiro/auto"]
    instant = bare, ["--model", "instant/auto", "-e", _INSTANT_PROVIDER]
    alone = bare | {"OPENAI_API_KEY": "unused"}, []  # With no model at all, pi would print a warning.

    def time_beside(floor, rounds, turns):
        """One more round comes first, which fills pi's caches of compiled code."""
        timed = [[_time_pi(bench.folder, *side, turns) for side in (with_kiro, floor)] for _ in range(rounds + 1)]
        return list(zip(*timed[1:], strict=True))

    def compare(work, sides, floor_name, goal_ms, pick):
        ours_ms, floor_ms = (median(ms for times in side for ms in times[pick]) for side in sides)
        result = f"{ours_ms:,.1f} ms, against {floor_ms:,.1f} ms {floor_name}"
        row(work, result, f"within {goal_ms} ms", met=ours_ms - floor_ms <= goal_ms)

    compare("pi's start", time_beside(alone, starts, 0), "with no extension", 100, slice(0, 1))
    talks = time_beside(instant, conversations, later_turns + 1)
    compare("The first turn in pi", talks, "on a provider that answers at once", 100, slice(1, 2))
    compare("A later turn in pi", talks, "on that provider", 10, slice(2, None))


def _time_pi(cwd, env, arguments, turns):
    """Milliseconds for the start, then for each turn."""
    began = time.perf_counter()
    pi = Pi(cwd, *arguments, env=env)
    try:
        pi.command("get_state")
        times = [time.perf_counter() - began]
        time.sleep(_SECONDS_OPEN if turns else 0)
        for _ in range(turns):
            began = time.perf_counter()
            events = pi.prompt("Go on.")
            times.append(time.perf_counter() - began)
            assert events.text == "word "
    finally:
        pi.quit()
    return [seconds * 1000 for seconds in times]
