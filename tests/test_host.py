"""The public API, the hooks that run no turn, and several adapters side by side."""

import asyncio
import json

import pluggy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paperclip_kiro
from paperclip_kiro import ExecutionContext, ExecutionResult, Host, hookimpl
from paperclip_kiro.contract.session import HistoryMark, SavedSession
from tests.rig import adapter
from tests.strategies import any_text, json_values


class Echo:
    @hookimpl
    async def execute(self, context):
        return ExecutionResult(summary=context.prompt)


def test_the_public_names():
    expected = (
        "Adapter Agent AgentContext Controls ErrorCode ExecutionContext ExecutionResult Host HostTool Image "
        "Message Runtime RuntimeMcpServer __version__ hookimpl"
    )
    assert paperclip_kiro.__all__ == expected.split()
    assert all(getattr(paperclip_kiro, name) for name in paperclip_kiro.__all__)


def test_the_type_picks_the_adapter(rig):
    host = Host()
    host.register(Echo(), "echo")
    assert host.adapter_types == ["echo", "kiro_acp"]
    assert asyncio.run(host.adapter("echo").execute(ExecutionContext(prompt="Hi."))).summary == "Hi."
    assert asyncio.run(host.adapter("kiro_acp").execute(rig.context())).summary == "Done."
    with pytest.raises(NotImplementedError, match="echo has no session_codec"):
        host.adapter("echo").session_codec()
    with pytest.raises(LookupError, match="installed: echo, kiro_acp"):
        host.adapter("other")


def test_a_plugin_with_a_wrong_hook_fails_when_it_registers():
    class Mistaken:
        @hookimpl
        def execute(self, ctx):
            return ctx

    host = Host()
    with pytest.raises(pluggy.PluginValidationError, match="ctx"):
        host.register(Mistaken(), "mistaken")
    assert host.adapter_types == ["kiro_acp"]


def test_session_management():
    assert adapter.session_management().to_json() == {
        "supportsSessionResume": True,
        "nativeContextManagement": "unknown",
        "defaultSessionCompaction": {
            "enabled": True,
            "maxSessionRuns": 200,
            "maxRawInputTokens": 2_000_000,
            "maxSessionAgeHours": 72,
        },
    }


ids = st.from_regex(r"[\w-]{1,12}", fullmatch=True)
marks = st.builds(HistoryMark, st.integers(0, 99), ids, st.tuples(ids, ids))
sessions = st.builds(
    SavedSession, ids, st.sampled_from(["acp", "cli"]), any_text, ids, st.booleans(), st.none() | marks
)


@given(sessions, st.dictionaries(any_text.map("x-{}".format), st.integers() | any_text))
def test_the_codec_round_trips_both_lanes_and_keeps_what_it_does_not_know(saved, unknown):
    codec, params = adapter.session_codec(), saved.to_params("key") | unknown
    restored = codec.deserialize(codec.serialize(params))
    assert restored == params
    assert SavedSession.from_params(restored) == saved
    assert codec.display_id(restored) == saved.session_id


@given(json_values)
def test_the_codec_takes_anything_else_for_no_session(stored):
    assert adapter.session_codec().deserialize(stored) is None


def test_the_model_list_is_cached_per_account_until_it_is_refreshed(rig):
    def listed(hook, config=None):
        return [model.id for model in rig.ask(hook, config)]

    rig.script(models=["auto", "old"])
    assert listed("list_models") == ["auto", "old"]
    rig.script(models=["auto", "new"])
    assert listed("list_models") == ["auto", "old"]
    assert listed("list_models", {"env": {"KIRO_API_KEY": "ksk_other"}}) == ["auto", "new"]
    assert listed("refresh_models") == listed("list_models") == ["auto", "new"]


def test_signed_out_the_static_list_serves_and_chat_is_never_started(rig):
    rig.script(loggedIn=False)
    assert not any(model.live for model in rig.ask("list_models"))
    assert not any("chat" in launch["argv"] for launch in rig.journal("launch"))
    report = rig.ask("get_quota_windows")
    assert (report.ok, report.windows) == (False, [])
    assert "not signed in" in report.error
    rig.script()
    assert all(model.live for model in rig.ask("list_models"))


def test_the_result_is_camel_case_json_with_explicit_unknowns(rig):
    rig.script({"say": "Done."})
    written = json.loads(json.dumps(rig.run().result.to_json()))
    assert (written["exitCode"], written["signal"], written["costUsd"]) == (0, None, None)
    assert written["resultJson"]["kiroUsage"]["credits"] is None
    assert "errorMessage" not in written
