"""Codes and limits that would take a crowd of runs, or a bug, to reach over stdio."""

import asyncio

import pytest

from paperclip_kiro.conversations import runner
from paperclip_kiro.conversations.arguments import Start
from paperclip_kiro.conversations.options import Options
from paperclip_kiro.conversations.problems import Code, RefusedError, report_fault
from paperclip_kiro.conversations.service import Conversations
from tests.conversations.client import require_bubblewrap
from tests.rig import ROOT


def test_a_full_server_refuses_a_run(kiro, monkeypatch):
    require_bubblewrap()
    monkeypatch.setattr(runner, "MOST_RUNS", 0)
    conversations = Conversations(Options(kiro.config, 0, 1, store_replies=True))
    call = Start(
        session="a", message="Go.", workspace=str(kiro.workspace), model="auto", effort="low", authority="read_only"
    )
    with pytest.raises(RefusedError) as refused:
        asyncio.run(conversations.start(call))
    assert refused.value.code is Code.TOO_MANY_RUNS


def test_a_bug_is_reported_without_its_message(caplog):
    with pytest.raises(ValueError, match="private") as raised:
        int("a private question")
    problem = report_fault(raised.value, "kiro_start")
    assert problem.code == "KIRO_INTERNAL_ERROR"
    assert "ValueError" in caplog.text
    assert "private" not in caplog.text + problem.remediation


def test_every_code_is_in_the_manual():
    manual = (ROOT / "docs" / "conversations.md").read_text()
    assert [code for code in Code if f"`{code.upper()}`" not in manual] == []
