"""What an operator stores in Paperclip reaches the profile that Kiro loads."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e


def test_a_profile_saved_in_the_bundle_takes_effect_on_the_next_heartbeat(company, server, engine):
    agent = company.hire(engine)
    task = agent.assign()
    agent.succeeded(1)

    profile = {"prompt": "Speak like a sailor.", "tools": ["shell"], "model": "claude-opus-5"}
    for path, content in {"kiro-agent.json": json.dumps(profile), "AGENTS.md": "Sign every note."}.items():
        server.call("PUT", f"{agent.path}/instructions-bundle/file", {"path": path, "content": content})
    agent.comment(task, "Once more.")
    agent.succeeded(2)

    before, after = agent.kiro.prompts
    assert "sailor" not in before["profile"]["prompt"]
    assert after["profile"]["prompt"].startswith("Speak like a sailor.")
    assert "Sign every note." in after["profile"]["prompt"]
    assert after["model"] == "claude-opus-5"
    assert after["sessionId"] != before["sessionId"]


def test_a_synced_skill_is_listed_and_mounted(company, server):
    agent = company.hire()
    markdown = "---\nname: haiku\ndescription: Writes haiku.\n---\n\nFive, seven, five.\n"
    key = server.post(f"{company.path}/skills", name="Haiku", slug="haiku", markdown=markdown)["key"]

    def states():
        return {entry["key"]: entry["state"] for entry in server.get(f"{agent.path}/skills")["entries"]}

    assert states()[key] == "available"
    server.post(f"{agent.path}/skills/sync", mode="replace", desiredSkills=[key])
    assert states()[key] == "configured"

    agent.assign()
    agent.succeeded(1)

    resources = agent.kiro.prompts[0]["profile"]["resources"]
    mounted = [Path(uri.removeprefix("skill://")).read_text() for uri in resources if uri.startswith("skill://")]
    assert any("Five, seven, five." in skill for skill in mounted)
    assert any("name: paperclip\n" in skill for skill in mounted)
