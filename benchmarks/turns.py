"""Later turns of one `KiroSession`, on the instant agent."""

import asyncio
import os
import statistics
import time
from dataclasses import dataclass
from unittest.mock import patch

import psutil

from paperclip_kiro import KiroSession, Text

TURNS = 1000


@dataclass
class Turns:
    median_ms: float
    footprints: list
    """MiB and descriptors, after a tenth of the turns and after all."""
    delta_ms: float
    """From the agent's write to the caller, at the median."""


def measure(bench):
    with patch.dict(os.environ, bench.env, clear=True):
        return asyncio.run(_measure({"command": str(bench.agent), "cwd": str(bench.folder)}))


async def _measure(config):
    times, footprints, process = [0.0] * TURNS, [], psutil.Process()
    async with KiroSession(config) as kiro:
        await kiro.prompt("Start.")
        for number in range(TURNS):
            began = time.perf_counter()
            report = await kiro.prompt("Go on.")
            times[number] = time.perf_counter() - began
            assert (report.succeeded, report.resumed, report.credits) == (True, True, 0.05)
            if number + 1 in (TURNS // 10, TURNS):
                footprints.append((process.memory_info().rss / 2**20, process.num_fds()))
    async with KiroSession(config | {"env": {"BENCH_STAMPS": "200", "BENCH_CHUNKS": "0"}}) as kiro:
        delays = [time.monotonic() - float(e.text) async for e in kiro.stream("Go.") if isinstance(e, Text)]
    return Turns(statistics.median(times) * 1000, footprints, statistics.median(delays) * 1000)
