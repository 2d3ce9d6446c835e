"""What goes to Paperclip has no word that its redactor would be slow over, and loses as little as it can."""

import json
import re

import pytest

from paperclip_kiro.paperclip.log_guard import safe_payload, safe_result, safe_writes
from paperclip_kiro.transcript.redaction import MASK

PROSE = "Send the token in the Authorization header, as docs/authentication_and_sessions.md says.\n"


def longest_word(text):
    return max(map(len, re.findall(r"[\w-]*", text)))


@pytest.mark.parametrize(("unit", "longest"), [("a", 1500), ("a-", 1500), ("jwt", 250)])
def test_a_text_log_goes_in_pieces_that_join_to_the_same(unit, longest):
    chunk = f"[kiro] short\n[kiro] {unit * 9000}.\n[kiro] short\n"
    writes = safe_writes(chunk)
    assert "".join(writes) == chunk
    assert max(map(longest_word, writes)) < longest
    assert writes[-1].lstrip() == "[kiro] short\n"


@pytest.mark.parametrize("line", ['bearer "x' * 6000, "jwt" * 30 + " " * 50_000, ("a" * 200 + " ") * 250])
def test_what_is_slow_without_a_long_word_goes_in_pieces_too(line):
    assert max(map(len, safe_writes(f"[kiro] {line}.\n"))) < 30_000


def test_ordinary_text_goes_as_it_is():
    lines = "[kiro] An ordinary line of a reply.\n" * 200
    assert safe_writes(lines) == [lines]
    assert safe_writes(PROSE * 2) == [PROSE[:-1], f"\n{PROSE[:-1]}", "\n"]
    payload = {"prompt": PROSE * 5000, "commandArgs": ["acp"], "pid": 7}
    assert safe_payload(payload) == payload
    result = {"summary": PROSE * 500 + "0123456789abcdef" * 8, "errorMessage": None}
    assert safe_result(result) == result


def test_an_acpx_line_is_spelled_with_short_words_and_parses_the_same():
    record = {"type": "acpx.tool_call", "text": "\n" + "a" * 6000 + "\x1f" + "b-" * 99, "input": [1, 10**900]}
    [write] = safe_writes(json.dumps(record, separators=(",", ":")) + "\n")
    assert longest_word(write) < 80
    assert json.loads(write) == record | {"input": [1, str(10**900)]}


def test_a_summary_is_folded_before_any_of_it_is_left_out():
    summary = f"{PROSE}use TOKEN={'k' * 99} for {'a' * 8000}\nThe end."
    folded = safe_result({"summary": summary})["summary"]
    assert longest_word(folded) == 64
    assert folded.replace("\n", "") == summary.replace("k" * 99, MASK).replace("\n", "")

    cut = safe_result({"errorMessage": f"The start. {'a' * 1_000_000} The end."})["errorMessage"]
    assert re.fullmatch(r"The start\. [a\n]+\[\.\.\. the middle is left out \.\.\.\][a\n]+ The end\.", cut)
    assert 10_000 < len(cut) < 40_000


def test_a_prompt_and_a_status_line_are_folded_too():
    told = safe_payload({"prompt": "a" * 100_000, "commandArgs": ["jwt" * 100]})
    assert longest_word(told["prompt"]) == longest_word(told["commandArgs"][0]) == 64
