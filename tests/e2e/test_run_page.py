"""What an operator sees of a run."""

import pytest
from playwright.sync_api import expect

from tests.e2e.company import CLOSE_THE_TASK
from tests.rig import ROOT

pytestmark = pytest.mark.e2e

REPLY = "The total was off by one. I fixed it, and the tests pass."
CREDITS = "0.42 credits, included in the plan"
# Paperclip's parser worker dies on assigning to two read-only properties (paperclipai/paperclip issue 12223).
REPAIR_THE_WORKER = r"""
const RealBlob = Blob;
const fatal = /^self\.(caches|indexedDB) = _undefined;$/gm;
const repair = (part) => (typeof part === "string" ? part.replace(fatal, "") : part);
window.Blob = class extends RealBlob {
  constructor(parts = [], options) { super(parts.map(repair), options); }
};
"""


def open_a_run(page, company, settings):
    agent = company.hire(settings)
    (agent.kiro.workspace / "report.txt").write_text("3 passed\n")
    thought = {"think": "Check the sum first."}
    agent.kiro.script(thought, {"shell": "cat report.txt"}, CLOSE_THE_TASK, {"say": REPLY}, {"credits": 0.42})
    agent.assign()
    page.goto(agent.page_of(agent.succeeded(1)))
    return page.get_by_text("Transcript (").locator("xpath=../..")


def test_the_run_page_reads_well_in_an_unmodified_browser(company, page, engine):
    transcript = open_a_run(page, company, engine)

    for text in (REPLY, "cat report.txt", "3 passed", CREDITS):
        expect(transcript.get_by_text(text).first).to_be_visible()
    expect(transcript).not_to_contain_text('"type"')
    page.screenshot(path=ROOT / "build" / f"run-page-{engine['agentEngine']}.png")


@pytest.mark.parametrize("log_format", ["text", "acpx"])
def test_with_the_worker_repaired_the_parser_draws_a_transcript(company, page, engine, log_format):
    page.add_init_script(REPAIR_THE_WORKER)

    transcript = open_a_run(page, company, engine | {"logFormat": log_format})

    # Raw, the reply would share its element with a label or with JSON.
    expect(transcript.get_by_text(REPLY, exact=True)).to_be_visible()
    expect(transcript.get_by_text("Check the sum first.", exact=True)).to_be_visible()
    expect(transcript.get_by_text("Executed 2 commands")).to_be_visible()
    transcript.get_by_role("button", name="Expand command details", exact=True).click()
    expect(transcript.get_by_text("3 passed").first).to_be_visible()
    transcript.get_by_role("button", name="1 system message").click()
    expect(transcript.get_by_text(CREDITS)).to_have_count(2)  # The other is among the run's events.
