"""What Kiro can really write to. Every target is a file of the test's own."""

import shlex

import pytest

from tests.rig import REPLY, wait_until


def outputs(kiro):
    return [entry["output"] for entry in kiro.journal("tool")]


@pytest.mark.parametrize("authority", ["read_only", "workspace_write"])
def test_authority_is_enforced(serve, kiro, engine, authority):
    (kiro.workspace / "link").symlink_to(kiro.bundle)
    always = {kiro.kiro_home / "note", kiro.home / ".local/share/kiro-cli/note"}
    inside = kiro.workspace / "note"
    targets = {*always, inside, kiro.folder / "note", kiro.home / "note", kiro.state / "note"}
    targets.add(kiro.workspace / "link" / "note")
    kiro.script(*({"write": str(path), "text": "x"} for path in targets), {"shell": "touch by-shell"}, *REPLY)

    assert serve(config=engine).run(authority=authority)["status"] == "completed"

    may_write = authority == "workspace_write"
    assert {path for path in targets if path.exists()} == (always | {inside} if may_write else always)
    assert {path.name for path in kiro.workspace.iterdir()} == {"link", *(["note", "by-shell"] if may_write else [])}
    assert any("Read-only file system" in output for output in outputs(kiro))


def test_kiro_has_a_private_temp_folder_and_no_privilege(server, kiro):
    kiro.write(kiro.workspace / "readable", "can be read")
    commands = [
        "cat readable",
        "mktemp",
        f"echo state: $(ls {shlex.quote(str(kiro.state))})",
        "grep CapEff /proc/self/status",
        "grep ' /proc ' /proc/mounts | tail -1",
        f"test -e /proc/{server.process.pid}/root || echo the server is out of sight",
    ]
    kiro.script(*({"shell": command} for command in commands), *REPLY)
    server.run()
    read, temp, state, capabilities, proc, processes = outputs(kiro)
    assert "can be read" in read
    assert f"{next((kiro.state / 'runs').iterdir())}/tmp/tmp." in temp
    assert "sqlite3" not in state
    assert "0000000000000000" in capabilities
    assert "proc ro," in proc
    assert "out of sight" in processes
    server.call("close", session="review")
    wait_until(lambda: not list((kiro.state / "runs").iterdir()))


def test_a_read_only_workspace_may_hold_kiros_home_and_the_state(server, kiro):
    kiro.script({"write": "note", "text": "x"}, *REPLY)
    assert server.run(workspace=str(kiro.folder))["status"] == "completed"
    assert not (kiro.folder / "note").exists()


def test_a_workspace_that_the_sandbox_cannot_keep_apart_is_refused(connect, kiro):
    in_home = kiro.write(kiro.kiro_home / "project" / "file", "").parent
    (kiro.folder / "alias").symlink_to(in_home)
    kiro.state.mkdir()
    server = connect()
    for workspace in (kiro.kiro_home, in_home, kiro.folder / "alias", kiro.state):
        assert server.refusal_to_open(workspace=str(workspace))["code"] == "INVALID_WORKSPACE"
    for workspace in (kiro.home, kiro.folder):
        error = server.refusal_to_open(workspace=str(workspace), authority="workspace_write")
        assert error["code"] == "INVALID_WORKSPACE"


def test_a_workspace_that_has_become_a_link_is_refused(server, kiro):
    server.run(authority="workspace_write")
    kiro.workspace.rmdir()
    kiro.workspace.symlink_to(kiro.bundle)
    assert server.refusal("start", session="review", message="Go.")["code"] == "INVALID_WORKSPACE"


def test_a_state_folder_in_kiros_home_is_refused(connect, kiro):
    server = connect(env={"PAPERCLIP_KIRO_STATE_DIR": str(kiro.kiro_home / "state")})
    assert server.refusal_to_open()["code"] == "SANDBOX_UNAVAILABLE"


@pytest.mark.parametrize("is_installed", [False, True], ids=["missing", "broken"])
def test_without_a_working_sandbox_the_run_is_refused(connect, kiro, is_installed):
    for name in ("bwrap", "sandbox-exec") if is_installed else ():
        kiro.write(kiro.folder / "bin" / name, "#!/bin/sh\nexit 1\n").chmod(0o755)
    server = connect(env={"PATH": str(kiro.folder / "bin")})
    assert server.refusal_to_open()["code"] == "SANDBOX_UNAVAILABLE"
    assert not kiro.launches("acp")
    assert server.call("sessions")["sessions"] == []
    assert not list((kiro.state / "runs").iterdir())


def test_kiro_that_ignores_everything_is_still_ended_and_resumed(serve, kiro):
    kiro.script(turns=kiro.turns, ignore=["cancel", "SIGTERM"], faults={"exit": {"do": "hang"}})
    server = serve(config={"graceSec": 1, "agentEngine": "v2"})
    run_id = server.start_hanging()
    server.call("cancel", runId=run_id)
    assert server.finish(run_id)["status"] == "cancelled"
    assert not kiro.survivors()
    assert list(kiro.kiro_home.rglob("*.lock"))
    kiro.script()
    assert server.run()["resumed"]
