"""The log guard, against the server's own redactor."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from paperclip_kiro.paperclip.log_guard import guard, safe_writes
from tests.e2e.company import FINISH

pytestmark = pytest.mark.e2e

SECRET = "hunter2hunter2"
NAMES = [
    *("token", "GH_TOKEN", "x-api-key", "apiKey", "--password", "-secret", "passwd", "db.credentials", "jwt"),
    *("Authorization", "Proxy-Authorization", "Bearer", "auth", "author", "Set-Cookie", "privateKey"),
    *("connectionString", "browser_code", "loginUrl"),
]
JOINS = ["=", " = ", ":", ": ", " ", "\t", "=\n", ":\n  ", ": Bearer ", " Basic ", "=Basic "]
QUOTES = ["", '"', "'", '\\"']
SHAPES = [f"sk-{SECRET}", f"ghp_{SECRET}{SECRET}", f"abcdefgh.{SECRET}.ijklmnop", f"eyJhbGci.e30e30e30.{SECRET}"]
NOISE = ["\\", "`", "\n", "\r\n", ",", ";", "}", "]", "{", ".", "-", "é", "\u2028", "word", "abcdefghij", SECRET]
SIZES = range(1470, 1520, 7)


@pytest.fixture(scope="module")
def stored(toolchain, scratch):
    def through_the_server(chunks):
        command = [toolchain.node, Path(__file__).with_name("redact.mjs"), toolchain.paperclip]
        options = {"input": json.dumps(chunks), "env": {"HOME": str(scratch)}, "encoding": "utf-8"}
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=scratch, **options).stdout)

    return through_the_server


def acpx(**fields):
    return json.dumps({"type": "acpx.tool_call", **fields}, ensure_ascii=False, separators=(",", ":")) + "\n"


def records(chunk):
    try:
        return [json.loads(line) for line in chunk.split("\n") if line]
    except ValueError:
        return None


def test_guarded_lines_come_through_unchanged(stored):
    dice = random.Random(1)

    def text():
        return "".join(
            dice.choice(dice.choice([NAMES, JOINS, QUOTES, SHAPES, NOISE])) for _ in range(dice.randrange(12))
        )

    chunks = [acpx(input={text(): text(), "list": [text()]}) + acpx(text=text()) for _ in range(3000)]
    guarded = [guard(chunk) for chunk in chunks]

    assert any(records(chunk) is None for chunk in stored(chunks)), "The server is fixed, and needs no guard."
    assert all(len(records(chunk)) == 2 for chunk in guarded)
    assert [(ours, its) for ours, its in zip(guarded, stored(guarded), strict=True) if ours != its][:5] == []


def test_the_guard_masks_every_credential_that_the_server_would(stored):
    dice = random.Random(2)

    def credential():
        name_quote, quote = dice.choice(QUOTES), dice.choice(QUOTES)
        value = dice.choice([SECRET, f"Bearer {SECRET}", f"two words {SECRET}" if quote else SECRET])
        named = f"{name_quote}{dice.choice(NAMES)}{name_quote}{dice.choice(JOINS)}{quote}{value}"
        return dice.choice(["", "run\n", "{"]) + named + dice.choice(["", quote, f"{quote} next", f"{quote},\n"])

    texts = SHAPES + [credential() for _ in range(20_000)]

    masked = [text for text, its in zip(texts, stored(texts), strict=True) if SECRET not in its]

    assert len(masked) > 1000
    assert [text for text in masked if SECRET in guard(acpx(text=text))][:20] == []


def test_the_guard_masks_every_argument_that_the_server_would(stored):
    lines = [acpx(input={name: SECRET}) for name in NAMES]

    masked = [line for line, its in zip(lines, stored(lines), strict=True) if SECRET not in its]

    assert masked
    assert [line for line in masked if SECRET in guard(line)] == []


@pytest.mark.parametrize("log_format", ["text", "acpx"])
def test_a_credential_in_a_run_costs_the_log_nothing_else(company, log_format):
    agent = company.hire({"logFormat": log_format})
    headers = json.dumps({"Authorization": f"Bearer {SECRET}"}, indent=1)
    (agent.kiro.workspace / "headers").write_text(f"{headers}\nAfter the headers.\nTOKEN=\n")
    agent.kiro.script({"read": "headers"}, *FINISH)

    agent.assign()
    log = agent.log(agent.succeeded(1))

    assert SECRET not in log
    assert "After the headers." in log
    assert "0.25 credits" in log
    ours = [line for line in log.splitlines() if not line.startswith("[paperclip]")]
    assert all(json.loads(line) if log_format == "acpx" else line.startswith("[") for line in ours)


def test_a_line_that_goes_in_pieces_hides_what_the_server_would_have(stored):
    lines = [f"[kiro] {'a' * size} {shape} {'b' * 1500}\n" for shape in (*SHAPES, f"TOKEN={SECRET}") for size in SIZES]
    writes = [safe_writes(line) for line in lines]

    assert not any(SECRET in its for its in stored(lines))
    assert all(len(pieces) > 1 for pieces in writes)
    assert "hunter2" not in "".join(stored([piece for pieces in writes for piece in pieces]))


@pytest.mark.parametrize("log_format", ["text", "acpx"])
def test_unbroken_text_reaches_the_servers_log_whole(company, log_format):
    agent = company.hire({"logFormat": log_format, "logLineLimit": 0})
    agent.kiro.script({"say": "z" * 30_000 + "."}, *FINISH)

    agent.assign()
    log = agent.log(agent.succeeded(1))

    if log_format == "acpx":
        log = "".join(json.loads(line).get("text", "") for line in log.splitlines() if "text_delta" in line)
    assert "z" * 30_000 + "." in log
