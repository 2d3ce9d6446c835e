"""Aborts, permissions, errors and deaths, in the real pi."""

import psutil
import pytest

from tests.rig import wait_until

pytestmark = pytest.mark.e2e


def test_abort_keeps_the_session_and_open_requests_are_asked(rig, play, configure, start_pi):
    play(
        Endless=[{"say": "Thinking about it"}, {"hang": True}],
        Touch=[{"read": "note"}, {"shell": "touch made"}, {"say": "Tried."}],
    )
    rig.write(rig.workspace / "note", "A note.")
    configure(permissionMode="approve-reads")
    pi = start_pi()

    pi.send("prompt", message="Endless")
    pi.read_until(lambda event: event.get("assistantMessageEvent", {}).get("type") == "text_delta")
    pi.send("abort")
    assert pi.settle().replies[-1]["stopReason"] == "aborted"

    [dialog] = pi.prompt("Touch", confirm=False).ui("confirm")
    assert "touch made" in dialog["message"]
    assert len(rig.sent("session/cancel")) == 1
    assert "Thinking about it" not in rig.prompts[-1]["text"]

    pi.prompt_until_dialog("Touch")
    pi.send("abort")
    pi.settle()
    assert pi.prompt("Hello.").text == "Done."
    assert not (rig.workspace / "made").exists()

    assert pi.prompt("Touch", confirm=True).text == "Tried."
    assert (rig.workspace / "made").exists()
    assert len(rig.launches("acp")) == 1


def test_errors_make_pi_retry_compact_or_stop(rig, agent_dir, configure, start_pi):
    def fails(text):
        return {"steps": [{"error": text}]}

    done = {"steps": [{"say": "Done."}, {"credits": 300}]}
    summary = {"when": "<conversation>", "steps": [{"say": "A summary."}]}
    spent = fails("Internal error: you have used 500 credits, and the monthly usage limit is reached")
    signed_out = fails("Internal error: the bearer token included in the request is invalid")
    throttled, overflow = fails("Request quota exceeded. Please wait"), fails("The context window has overflowed")
    rig.script(turns=[summary, done, throttled, done, signed_out, overflow, done, spent | {"when": "Eight."}])
    pi = start_pi()
    pi.prompt("One.")

    retried = pi.prompt("Two.")
    assert (retried.text, len(retried.of("auto_retry_start"))) == ("Done.", 1)
    assert [prompt["text"][-4:] for prompt in rig.prompts] == ["One.", "Two.", "Two."]
    assert len(rig.launches("acp")) == 1

    def stops_with(message):
        events = pi.prompt(message)
        assert not events.of("auto_retry_start") + events.of("compaction_start")
        return events.error

    assert "kiro-cli login" in stops_with("Three.")

    compacted = pi.prompt("Four.")
    assert (compacted.text, compacted.of("compaction_start")[0]["reason"]) == ("Done.", "overflow")

    sent = len(rig.prompts)
    configure(monthlyCreditLimit=500)
    assert "monthlyCreditLimit" in stops_with("Five.")
    rig.write(agent_dir / "paperclip-kiro.json", '{"monthlyCreditLimit": 5000,,}')
    assert "paperclip-kiro.json is not valid JSON" in stops_with("Six.")
    assert len(rig.prompts) == sent
    configure(monthlyCreditLimit=5000)
    assert pi.prompt("Seven.").text == "Done."
    assert "quota is spent" in stops_with("Eight.")


def test_what_dies_is_replaced_and_a_killed_pi_leaves_nothing(rig, play, start_pi):
    play(Forever=[{"daemon": True}, {"say": "Working"}, {"hang": True}], Fatal=[{"crash": 1}])
    pi, second = start_pi(), start_pi()
    assert [pi.prompt("apple").text, second.prompt("banana").text] == ["Done.", "Done."]
    first_prompt = rig.prompts[0]

    psutil.Process(first_prompt["pid"]).kill()
    assert pi.prompt("cherry").text == "Done."
    assert (rig.prompts[-1]["sessionId"], rig.prompts[-1]["text"]) == (first_prompt["sessionId"], "cherry")

    [worker] = psutil.Process(pi.process.pid).children()
    worker.kill()
    assert pi.prompt("damson").text == "Done."
    assert [word in rig.prompts[-1]["text"] for word in ("apple", "banana", "cherry")] == [True, False, True]

    assert second.prompt("elder").text == "Done."
    assert rig.prompts[-1]["text"] == "elder"
    crashed = second.prompt("Fatal")
    assert ("Kiro is started again" in crashed.error, len(crashed.replies)) == (True, 1)
    play(Forever=[{"daemon": True}, {"say": "Working"}, {"hang": True}])
    assert second.prompt("fig").text == "Done."
    assert rig.prompts[-1]["text"].endswith("Fatal\n\nfig")
    second.quit()
    pi.send("prompt", message="Forever")
    pi.read_until(lambda event: event.get("assistantMessageEvent", {}).get("type") == "text_delta")
    pi.process.kill()
    wait_until(lambda: not rig.survivors())
