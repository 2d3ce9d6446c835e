"""A ledger that is locked, damaged, newer, or from the first release."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from paperclip_kiro.contract.errors import ErrorCode, KiroError
from paperclip_kiro.credits.charges import Charge, charges, gather
from paperclip_kiro.credits.ledger import Total
from paperclip_kiro.credits.limits import current_pause
from paperclip_kiro.credits.overview import overview
from tests.credits.books import Turn, entry, ledger, pages, pro, runs, sql, this_month, used, write_locked
from tests.rig import COMMAND, ROUTES

D = Decimal
# The first release wrote this in December 2026, from four heartbeats on the simulator.
RELEASED = Path(__file__).with_name("ledger-format-1.sqlite3")
ITS_TABLES = ("runs", "totals", "remainders", "cool_downs")
PAGE_BYTES = 4096


def is_refused(**settings):
    turn = Turn("asking", **settings)
    try:
        turn.admit()
    except KiroError as error:
        return error.code is ErrorCode.CREDIT_LIMIT
    return False


@pytest.fixture
def released(state):
    state.mkdir()
    return shutil.copy(RELEASED, state / "ledger.sqlite3")


def test_a_released_ledger_opens_whole(released):
    before = [sql(f"SELECT * FROM {table}") for table in ITS_TABLES]
    assert runs("runId", "outcome", "credits", "costUsd") == [
        ("quota", "unknown", None, None),
        ("unmetered", "unknown", None, None),
        ("overage", "unknown", 2.6, 0.104),
        ("included", "unknown", 3, 0),
    ]
    first, second = Total("agent-1", 2, D("5.6"), D("0.104"), 0, 0), Total("agent-2", 2, 0, 0, 2, 2)
    assert ledger().totals("agent", "2026-12") == [first, second]
    assert ledger().totals("agent", "2026-12", "company-2") == [second]
    assert ledger().credits_used("agent-1", "2026-12") == D("5.6")
    assert [sql(f"SELECT * FROM {table}") for table in ITS_TABLES] == before


def test_its_runs_count_as_told_and_its_fraction_of_a_cent_is_still_carried(released):
    assert charges("agent-1") == []
    assert gather("agent-1", Charge("new", D("0.006"), "credits"), {}, whole_cents=True).amount_usd == D("0.01")


def test_its_pause_holds_until_overage_is_turned_on(released):
    sql("UPDATE cool_downs SET until = '2998-01-01T00:00:00.000Z'")
    [(account,)] = sql("SELECT account FROM cool_downs")
    assert current_pause(account, pro(1000, can_overspend=False))
    assert not current_pause(account, pro(1000, can_overspend=True))


def test_a_released_worker_can_go_on_beside_the_migrated_file(released):
    """It fills its tables by position, and leaves alone a file of any format but 1."""
    layout = f"SELECT sql FROM sqlite_master WHERE name IN {ITS_TABLES}"
    with closing(sqlite3.connect(released, isolation_level=None)) as worker:
        before = worker.execute(layout).fetchall()
        Turn("new").begin().settle(1)
        assert worker.execute(layout).fetchall() == before
        assert worker.execute("PRAGMA user_version").fetchall() == [(1,)]
        worker.execute("INSERT INTO runs VALUES ('old', '', 'ada', '', '', 'auto', 'credits', 2e9, 0, 5, '2999')")
    assert runs("runId", "outcome", "credits")[0] == ("old", "unknown", 2)


def test_a_released_ledger_that_is_locked_is_read_as_it_is_and_migrated_later(released):
    sql(f"UPDATE totals SET month = '{this_month()}'")
    with write_locked():
        assert is_refused(agent="agent-1", monthly_credit_limit=5)
        turn = Turn("new", monthly_credit_limit=5).begin()
        turn.settle(5)
        assert is_refused(monthly_credit_limit=5)
    assert (used(), pages(), turn.warnings) == (5, [], [])


def test_with_the_ledger_locked_no_run_is_lost_and_no_agent_passes_its_limit(rig):
    rig.script({"say": "Done."}, {"credits": 3})
    limited = ROUTES["v3"] | {"monthlyCreditLimit": 5}
    rig.run(limited).ok()

    async def at_once():
        return await asyncio.gather(*(rig.execute(limited, agent={"id": name}) for name in ("agent-1", "bob") * 2))

    with write_locked():
        assert rig.run(limited).ok().warnings == []
        assert [run.result.error_code for run in asyncio.run(at_once())] == ["kiro_credit_limit", None] * 2
        assert "wait in the journal until the ledger can be written: 5" in overview(None)["warnings"][0]
        assert len(runs()) == 6
    assert [(total.runs, total.metered) for total in ledger().totals("agent", this_month())] == [(4, 6), (2, 6)]
    assert (pages(), overview(None)["warnings"]) == ([], [])


def test_runs_share_out_the_room_while_the_ledger_is_locked(state):
    ledger().record(entry("earlier"))
    turns = [Turn(f"run-{number}").begin(pro(997)) for number in range(2)]
    with write_locked():
        assert [turn.settle(3, pro(1003)).price.billable_credits for turn in turns] == [0, 3]


def test_a_limit_that_cannot_be_read_refuses_the_run_and_a_newer_ledger_loses_no_turn(state):
    ledger().record(entry("earlier"))
    state.rename(newer := state.with_name("newer"))
    shutil.copytree(newer, state)
    sql("PRAGMA user_version = 2")
    with pytest.raises(KiroError, match=r"could not be checked.*newer paperclip-kiro"):
        Turn(monthly_credit_limit=5).admit()
    turn = Turn().begin()
    turn.settle(2)
    assert "waits in the journal" in turn.warnings[-1]
    sql("PRAGMA user_version = 1")
    assert used() == 3


def damaged(state, harm):
    """A ledger in which ada has used 600 credits in 600 runs, harmed while nobody has it open."""
    ledger().record(*(entry(f"run-{number}") for number in range(600)))
    sql("PRAGMA wal_checkpoint(TRUNCATE)")
    roots = dict(sql("SELECT name, rootpage FROM sqlite_master"))
    state.rename(whole := state.with_name("whole"))
    state.mkdir()
    content = harm(bytearray((whole / "ledger.sqlite3").read_bytes()), roots)
    (state / "ledger.sqlite3").write_bytes(content)
    return content


def scribbled_on(*tables):
    def harm(content, roots):
        for start in ((roots[table] - 1) * PAGE_BYTES for table in tables):
            content[start : start + PAGE_BYTES] = b"\xff" * PAGE_BYTES
        return content

    return harm


@pytest.mark.parametrize(
    ("harm", "saved"),
    [
        (lambda *_: b"This is not a database. " * 500, 0),
        (lambda content, _: content[: len(content) // 2], 600),
        (scribbled_on("totals"), 600),
        (scribbled_on("runs", "cool_downs"), 600),
    ],
    ids=["overwritten", "cut short", "totals lost", "runs lost"],
)
def test_a_damaged_ledger_is_kept_and_named_and_limits_go_on_from_what_is_saved(state, harm, saved):
    content = damaged(state, harm)
    turn = Turn(monthly_credit_limit=saved + 2).begin()
    turn.settle(2)

    [kept] = state.glob("ledger.damaged-*.sqlite3")
    assert kept.read_bytes() == content
    [warning] = turn.warnings
    assert f"was damaged, and is kept as {kept}" in warning
    assert overview(None)["warnings"] == [warning]
    assert used() == saved + 2
    assert is_refused(monthly_credit_limit=saved + 2)
    assert sql("PRAGMA integrity_check") == [("ok",)]


def test_the_runs_on_both_sides_of_a_damaged_page_are_saved(state):
    def harm(content, roots):
        [row] = [at for at in range(len(content)) if content.startswith(b"run-300company-1", at)]
        return scribbled_on("totals", "middle")(content, roots | {"middle": row // PAGE_BYTES + 1})

    damaged(state, harm)
    assert 500 < used() < 600
    assert {("run-0",), ("run-599",)} < set(runs("runId"))


def test_processes_that_meet_the_damage_together_repair_it_once(state):
    damaged(state, scribbled_on("totals"))
    asking = [subprocess.Popen([COMMAND, "usage", "--json", "--no-balance"], stdout=subprocess.PIPE) for _ in range(3)]
    assert [json.loads(process.communicate()[0])["rows"][0]["credits"] for process in asking] == [600] * 3
    assert len(ledger().damage_reports()) == 1
