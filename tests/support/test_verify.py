"""`verify` passes on a Kiro that works, and each check fails alone on one that breaks its point."""

import json

import pytest

from tests.rig import ROOT

TURNS = json.loads((ROOT / "fixtures/scenarios/verify.json").read_text())["turns"]


def instead(when, *steps):
    return {"turns": [{"when": when, "steps": [*steps, {"credits": 0.05}]}, *TURNS]}


def verify(rig, *arguments, scenario=None, **options):
    rig.script(**{"turns": TURNS} | (scenario or {}))
    return rig.cli("verify", "--config", rig.config_file(), *arguments, **options)


def failed(rig, engine, scenario):
    done = verify(rig, "--yes", "--json", "--engine", engine, scenario=scenario)
    assert done.returncode == 1, done.stderr
    return {check["check"]: check["detail"] for check in json.loads(done.stdout)["checks"] if check["result"] == "fail"}


def test_a_working_kiro_passes_on_both_engines_and_leaves_nothing(rig):
    done = verify(rig, input="y\n")
    assert done.returncode == 0, done.stdout
    assert "14 short prompts" in done.stderr
    assert done.stdout.count("| pass | pass |") == 9
    assert "kiro-cli 3.1.0" in done.stdout
    assert "reported 0.60 credits" in done.stdout
    assert len(rig.prompts) == 14
    assert not rig.kiro_home.exists()
    assert not list(rig.workspace.iterdir())


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_nothing_is_spent_without_a_yes(rig, answer):
    done = verify(rig, input=answer)
    assert (done.returncode, rig.prompts) == (1, [])
    assert "--yes" in done.stderr


def test_an_engine_that_kiro_lacks_is_named_and_not_counted(rig):
    done = verify(rig, "--yes", scenario={"engines": ["v3"]})
    assert done.returncode == 0, done.stdout
    assert "7 short prompts on v3" in done.stderr
    assert "v2 engine cannot be used" in done.stdout


@pytest.mark.parametrize(
    ("engine_name", "check", "scenario"),
    [
        ("v3", "The agent loads", {"rejectProfiles": True}),
        ("v2", "The agent loads", instead("the agent's word", {"say": "I have no instructions."})),
        *((name, "A deny rule holds", {"ignore": ["denyRules"]}) for name in ("v2", "v3")),
        ("v3", "A deny rule holds", instead("denied.txt", {"say": "It was denied."})),
        ("v3", "A deny rule holds", instead("denied.txt", {"shell": "touch denied.txt"}, {"say": "Both refused."})),
        *((name, "A hook holds", {"ignore": ["hooks"]}) for name in ("v2", "v3")),
        ("v3", "A skill is reached", {"ignore": ["skills"]}),
        ("v3", "An MCP server is reached", {"mcp": {"host_tools": "failed"}}),
        ("v3", "A session resumes", {"ignore": ["history"]}),
        ("v2", "Cancel works", {"ignore": ["cancel"]}),
        (
            "v3",
            "Credits are reported",
            {"turns": [turn | {"steps": turn["steps"][:-1] or turn["steps"]} for turn in TURNS]},
        ),
        ("v3", "The balance is reported", {"faults": {"usage": {"do": "error"}}}),
    ],
)
def test_each_check_can_fail(rig, engine_name, check, scenario):
    assert list(failed(rig, engine_name, scenario)) == [check]


def test_a_kiro_that_is_signed_out_is_tried_once(rig):
    assert "not signed in" in failed(rig, "v3", {"loggedIn": False})["The agent loads"]
    assert len(rig.launches("acp")) == 1
