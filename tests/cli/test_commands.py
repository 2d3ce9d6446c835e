import json
import os
import signal
import subprocess
import sys

import pytest

from paperclip_kiro import __version__
from tests.rig import COMMAND, RUN_TOKEN, wait_until


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_demo_resumes_says_it_is_simulated_and_leaves_no_trace(rig):
    done = rig.cli("demo")
    assert done.returncode == 0, done.stdout
    assert "simulated" in done.stdout.splitlines()[0]
    assert done.stdout.index("(new;") < done.stdout.index("(resumed;") < done.stdout.index("1| Good evening")
    assert not rig.state.exists()
    assert not list(rig.home.iterdir())


def test_run_takes_a_paperclip_context_and_prints_events_then_the_result(rig):
    context = {
        "runId": "run-1",
        "agent": {"id": "a", "companyId": "c", "name": "Ada", "adapterType": "kiro_acp"},
        "runtime": {"sessionId": None, "sessionParams": None},
        "config": rig.config | {"promptTemplate": "You are {{agent.name}}."},
        "authToken": RUN_TOKEN,
        "executionTarget": None,
        "runtimeMcp": [{"name": "Docs", "url": "http://127.0.0.1:9/mcp", "token": "t", "connectionId": "1"}],
    }
    done = rig.cli("run", "--context", str(rig.write(rig.folder / "context.json", context)), "--json")
    *events, result = json_lines(done.stdout)
    assert (done.returncode, result["summary"]) == (0, "Done.")
    assert all(event["type"].startswith("acpx.") for event in events)
    assert rig.prompts[0]["text"].startswith("You are Ada.")
    assert list(rig.prompts[0]["mcpServers"]) == ["docs"]


def test_run_reads_a_prompt_from_standard_input(rig):
    assert "[kiro] Done." in rig.cli("run", "-", "--config", rig.config_file(), input="From a pipe.").stdout
    assert rig.prompts[0]["text"] == "From a pipe."


def test_run_continues_the_last_session_of_its_folder_with_its_model(rig):
    config = rig.config_file({"cwd": None})
    elsewhere = rig.cli("run", "Go.", "--config", config, "--continue", cwd=rig.bundle)
    first = rig.cli(
        "run", "One.", "--config", config, "--model", "claude-opus-5", "--cwd", "work space", cwd=rig.folder
    )
    rig.cli("run", "Another.", "--config", config, cwd=rig.bundle)
    second = rig.cli("run", "Two.", "--config", config, "--continue", cwd=rig.workspace)

    assert (elsewhere.returncode, first.returncode, second.returncode) == (1, 0, 0)
    assert "no run to continue" in elsewhere.stderr
    assert "[warning]" not in first.stdout + second.stdout
    one, another, two = rig.prompts
    assert one["sessionId"] == two["sessionId"] != another["sessionId"]
    assert (one["model"], two["model"]) == ("claude-opus-5", "claude-opus-5")
    assert rig.launches("acp")[0]["cwd"] == str(rig.workspace)


def test_the_package_runs_as_a_module():
    printed = subprocess.check_output([sys.executable, "-m", "paperclip_kiro", "--version"], text=True)
    assert printed == f"paperclip-kiro {__version__}\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_which_still_prints_its_result(rig, number):
    rig.script({"credits": 0.25}, {"daemon": True}, {"hang": True}, meterCancelled=True)
    command = [COMMAND, "run", "Go.", "--json", "--config", rig.config_file()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: rig.journal("daemon"))
        process.send_signal(number)
        result = json_lines(process.stdout.read())[-1]
    assert (process.returncode, result["errorCode"]) == (1, "kiro_cancelled")
    assert result["resultJson"]["kiroUsage"]["credits"] == 0.25


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        (["run", "Go.", "--config"], "{,}", "line 1, column 2"),
        (["run", "--context"], '{"runtimeMcp": {"a": 1}}', "runtimeMcp"),
        (["run", "Go.", "--config"], '{"command": "no-such-kiro"}', "Install Kiro CLI"),
        (["run", "-", "--config"], "{}", "prompt is empty"),
        (["doctor", "--config"], None, "No such file"),
        (["models", "--config"], "[]", "JSON object"),
        (["usage", "--month", "12/2026", "--config"], "{}", "takes a month such as"),
    ],
)
@pytest.mark.parametrize("style", [[], ["--json"]])
def test_bad_input_fails_with_its_cause_and_no_traceback(rig, arguments, content, cause, style):
    path = rig.folder / "input.json"
    if content:
        path.write_text(content)
    done = rig.cli(*arguments, str(path), *style, input="")
    assert done.returncode == 1
    assert cause in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    assert not style or cause in json.dumps(json_lines(done.stdout)[-1])


def test_doctor_passes_or_fails_with_a_hint(rig):
    whole_agent = rig.write(rig.folder / "agent.json", {"name": "Ada", "adapterConfig": rig.config})
    assert json.loads(rig.cli("doctor", "--config", str(whole_agent), "--json").stdout)["status"] == "pass"
    rig.script(loggedIn=False)
    done = rig.cli("doctor", "--config", rig.config_file())
    assert done.returncode == 1
    assert "--use-device-flow" in done.stdout


def test_models_shows_multipliers_and_fails_when_the_list_is_not_live(rig):
    done = rig.cli("models", "--config", rig.config_file())
    assert (done.returncode, done.stdout.splitlines()[1].split()[:2]) == (0, ["auto", "1x"])
    rig.script(loggedIn=False)
    done = rig.cli("models", "--config", rig.config_file(), "--json")
    assert done.returncode == 1
    assert not json.loads(done.stdout)[0]["live"]


def test_usage_shows_the_plan_and_groups_the_ledger(rig):
    rig.script({"say": "Done."}, {"credits": 2}, account={"used": 998})
    rig.run(agent={"id": "[red]ada"}, context={"projectId": "site"}).ok()
    rig.run({"model": "claude-opus-5"}, agent={"id": "bob"}, context={"projectId": "site"}).ok()

    def rows(by):
        report = json.loads(rig.cli("usage", "--by", by, "--json", "--no-balance").stdout)
        return [(row["name"], row["runs"], row["credits"], row["costUsd"]) for row in report["rows"]]

    assert rows("agent") == [("[red]ada", 1, 2, 0), ("bob", 1, 2, 0.08)]
    assert rows("project") == [("site", 2, 4, 0.08)]
    assert [row[0] for row in rows("model")] == ["auto", "claude-opus-5"]
    assert sum(row[1] for row in rows("day")) == 2
    screen = rig.cli("usage", "--config", rig.config_file()).stdout
    assert all(part in screen for part in ("1,002 of 1,000 credits used", "█ 100.2%", "[red]ada", "$0.08"))


def test_usage_works_with_no_kiro_and_no_ledger(rig):
    done = rig.cli("usage", "--config", rig.config_file({"command": "no-such-kiro"}))
    assert done.returncode == 0
    assert "balance is unavailable" in done.stdout
    assert "no runs" in done.stdout


def test_an_ascii_terminal_is_no_reason_to_fail(rig):
    rig.bundle_profile({"tools": ["*"], "mcpServers": {"café": {"command": "sh"}}})
    env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    for command in (["doctor"], ["usage"], ["run", "Go."]):
        done = rig.cli(*command, "--config", rig.config_file({"env": {"PLACE": "café"}}), env=env)
        assert (done.returncode, done.stderr) == (0, "")
    assert rig.launches("acp")[-1]["env"]["PLACE"].startswith("caf")
