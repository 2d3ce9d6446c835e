"""A dead Kiro's claim on its session is removed, and a living one's never."""

import asyncio
import json
import os
import signal
import time

import psutil
import pytest

from paperclip_kiro import BlockingKiroSession, Surroundings
from tests.rig import REPLY, ROUTES, in_event_loop, wait_until

V3 = ROUTES["v3"]
SANDBOX = Surroundings(sandbox=["/usr/bin/env"])
in_a_sandbox_or_not = pytest.mark.parametrize("around", [Surroundings(), SANDBOX], ids=["plain", "wrapped"])


@pytest.fixture(autouse=True)
def kiro_that_takes_leases(rig):
    rig.script(version="3.5.0")


def only_lease(rig):
    [lease] = (rig.kiro_home / "session-leases").iterdir()
    return lease


def test_the_lease_of_a_killed_engine_does_not_cost_the_session(rig):
    rig.script(turns=[{"steps": [{"say": "Working."}, {"crash": 1}]}, {"steps": REPLY}], version="3.5.0")
    crashed = rig.run(V3)
    assert rig.run(V3, crashed.session).ok().session["acpSessionId"] == crashed.session["acpSessionId"]


def test_the_lease_of_an_engine_whose_death_nobody_saw_is_cleared_by_its_pid(rig):
    first = rig.run(V3).ok()
    lease = rig.kiro_home / "session-leases" / f"{first.session['acpSessionId']}.lease"
    rig.write(lease, {"pid": rig.prompts[0]["pid"], "renewed": time.time()})
    assert rig.run(V3, first.session).ok().session == first.session


@in_a_sandbox_or_not
@in_event_loop
async def test_an_engine_that_dies_before_it_has_the_session_leaves_the_holders_lease(rig, around):
    async with rig.session(V3, surroundings=around) as holder:
        first = await holder.prompt("One.")
        rig.script(version="3.5.0", faults={"prompt": {"do": "crash"}})
        async with rig.session(V3, session_params=first.session_params, surroundings=around) as rival:
            report = await rival.prompt("Two.")
        assert (report.error_code, report.resumed) == ("kiro_crashed", True)
        assert (rig.kiro_home / "session-leases" / f"{first.session_id}.lease").exists()


@pytest.mark.parametrize("death", ["killed", "crashed before a word"])
@in_event_loop
async def test_a_dead_engine_in_a_sandbox_resumes_beside_another_kiro(rig, death):
    rig.script(version="3.5.0", turns=[{"when": "Crash.", "steps": [{"crash": 1}]}, {"steps": REPLY}])
    async with rig.session(V3, surroundings=SANDBOX) as neighbour, rig.session(V3, surroundings=SANDBOX) as kiro:
        await neighbour.prompt("Stay.")
        await kiro.prompt("One.")
        if death == "killed":
            os.kill(rig.prompts[-1]["pid"], signal.SIGKILL)
        else:
            await kiro.prompt("Crash.")
        assert (await kiro.prompt("Two.")).resumed


@in_event_loop
async def test_a_killed_engine_resumes_though_its_pid_is_a_strangers(rig):
    async with rig.session(V3) as kiro:
        await kiro.prompt("One.")
        lease = only_lease(rig)
        rig.write(lease, {"pid": 1, "renewed": time.time()})  # As when `command` has a pid namespace of its own.
        os.kill(rig.prompts[0]["pid"], signal.SIGKILL)
        assert (await kiro.prompt("Two.")).resumed


@in_a_sandbox_or_not
def test_a_host_that_hears_late_of_a_death_leaves_the_successors_claim(rig, engine, around):
    late = rig.session(engine, surroundings=around)
    with asyncio.Runner() as loop:
        first = loop.run(late.prompt("One."))
        os.kill(pid := rig.prompts[0]["pid"], signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(pid))
        same_session = {"session_params": first.session_params, "surroundings": around}
        with BlockingKiroSession(rig.config | engine, **same_session) as successor:
            assert successor.prompt("Two.").resumed
            loop.run(late.close())
            [claim] = [*rig.kiro_home.glob("session-leases/*"), *rig.kiro_home.glob("sessions/cli/*.lock")]
            assert json.loads(claim.read_text())["pid"] == rig.prompts[1]["pid"]


@in_event_loop
async def test_a_claim_that_is_made_while_we_stop_an_engine_stays(rig):
    async with rig.session(V3, surroundings=SANDBOX) as kiro:
        await kiro.prompt("One.")
        lease = only_lease(rig)
        os.kill(pid := rig.prompts[0]["pid"], signal.SIGSTOP)
        # As if the engine had let go of the session, and then crashed on its way out.
        asyncio.get_running_loop().call_later(0.2, lease.write_text, "a successor's")
        asyncio.get_running_loop().call_later(0.4, os.kill, pid, signal.SIGKILL)
    assert lease.read_text() == "a successor's"


@in_event_loop
async def test_a_claim_that_was_made_while_an_engine_hung_stays(rig):
    async with rig.session(V3 | {"graceSec": 1}, surroundings=SANDBOX) as kiro:
        await kiro.prompt("One.")
        lease = only_lease(rig)
        os.kill(rig.prompts[0]["pid"], signal.SIGSTOP)
        lease.write_text("a successor's")
    assert lease.read_text() == "a successor's"


@in_a_sandbox_or_not
@in_event_loop
async def test_the_lease_of_a_living_engine_stays(rig, around):
    async with rig.session(V3, surroundings=around) as holder:
        first = await holder.prompt("One.")
        lease = only_lease(rig)
        if around.sandbox:  # There the pid is a namespace's, and says nothing outside it.
            lease.write_text(json.dumps(json.loads(lease.read_text()) | {"pid": 2**22 + 1}))
        before = lease.read_text()
        async with rig.session(V3, session_params=first.session_params, surroundings=around) as rival:
            assert not (await rival.prompt("Two.")).resumed
        assert lease.read_text() == before
