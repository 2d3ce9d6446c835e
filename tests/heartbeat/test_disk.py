"""A Kiro home or a state folder that is full or read-only."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.rig import COMMAND

# Root ignores permissions, so these are real file systems, mounted where only the test sees them.
IN_A_NAMESPACE = ["unshare", "--mount", "--map-root-user"]
SPOIL = {
    "read-only": "mount -t tmpfs -o ro none {folder}",
    "full": "mount -t tmpfs -o size=4k none {folder} && head -c 4096 /dev/zero > {folder}/.ballast",
}


def run_with(rig, trouble, folder, *arguments):
    """The command's last line of JSON, all it printed, and the files that it left in the folder."""
    folder.mkdir()
    spoil = SPOIL[trouble].format(folder=shlex.quote(str(folder)))
    if not shutil.which("unshare") or subprocess.run([*IN_A_NAMESPACE, "sh", "-c", spoil]).returncode:
        pytest.skip("This machine does not let a test mount a file system.")
    listing = f"find {shlex.quote(str(folder))} -type f -size +0 ! -name .ballast -o -name '*.tmp' >&2"
    script = f"{spoil} && {shlex.join([COMMAND, *arguments, '--json'])}; {listing}"
    done = subprocess.run([*IN_A_NAMESPACE, "sh", "-c", script], capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1]), done.stdout, done.stderr


@pytest.mark.parametrize("trouble", SPOIL)
def test_a_kiro_home_that_cannot_be_written_fails_the_run_cleanly(rig, route, trouble):
    result, _, left = run_with(rig, trouble, rig.kiro_home, "run", "Go.", "--config", rig.config_file(route))
    assert result["errorCode"] == "kiro_storage_error"
    assert str(rig.kiro_home) in result["errorMessage"]
    assert left == ""
    assert not rig.prompts


@pytest.mark.parametrize("trouble", SPOIL)
def test_a_ledger_that_cannot_be_written_never_loses_the_result(rig, route, trouble):
    config = rig.config_file(route | {"monthlyCreditLimit": 5})
    result, log, left = run_with(rig, trouble, rig.state, "run", "Go.", "--config", config)
    assert (result["exitCode"], result["summary"]) == (0, "Done.")
    assert result["resultJson"]["kiroUsage"]["credits"] == 0.25
    assert "missing from the credit ledger" in log
    assert [line.partition(":")[0] for line in left.splitlines()] == ["This run cannot be continued"]


@pytest.mark.parametrize("trouble", SPOIL)
@pytest.mark.parametrize(("place", "code"), [("state", "kiro_state_dir"), ("kiro_home", "kiro_profile")])
def test_the_self_test_sees_it_coming(rig, trouble, place, code):
    report, _, _ = run_with(rig, trouble, getattr(rig, place), "doctor", "--config", rig.config_file())
    assert [check["code"] for check in report["checks"] if check["level"] == "error"] == [code]
