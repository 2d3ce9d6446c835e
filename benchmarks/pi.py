"""The real pi on the instant agent, beside a provider that answers at once."""

import subprocess
import time
from pathlib import Path
from statistics import median

from tests.pi.driver import Pi
from tests.rig import COMMAND

_INSTANT_PROVIDER = str(Path(__file__).with_name("pi_instant.js"))
_SECONDS_OPEN = 3


def measure_pi(bench, row, starts=9, later_turns=30):
    """Prints a row for each goal. The sides take turns, so that a busy moment slows all alike."""
    ours, bare = (bench.env | {"PI_CODING_AGENT_DIR": str(bench.folder / name)} for name in ("pi", "bare-pi"))
    ours["KIRO_CLI_CHAT"] = str(bench.agent)
    subprocess.run([COMMAND, "pi", "install"], env=ours, check=True, capture_output=True)
    sides = [
        (ours, ["--model", "kiro/auto"], later_turns + 1),
        (bare, ["--model", "instant/auto", "-e", _INSTANT_PROVIDER], later_turns + 1),
        (bare | {"OPENAI_API_KEY": "unused"}, [], 0),  # With no model at all, pi would print a warning.
    ]
    # The first round fills pi's caches of compiled code.
    _, *rounds = ([_time_pi(bench.folder, *side) for side in sides] for _ in range(starts + 1))
    kiro, instant, alone = zip(*rounds, strict=True)

    def compare(work, floor, floor_name, goal_ms, pick):
        with_kiro, without = (median(ms for times in side for ms in times[pick]) for side in (kiro, floor))
        result = f"{with_kiro:,.1f} ms, against {without:,.1f} ms {floor_name}"
        row(work, result, f"within {goal_ms} ms", met=with_kiro - without <= goal_ms)

    compare("pi's start", alone, "with no extension", 100, slice(0, 1))
    compare("The first turn in pi", instant, "on a provider that answers at once", 100, slice(1, 2))
    compare("A later turn in pi", instant, "on that provider", 10, slice(2, None))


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
