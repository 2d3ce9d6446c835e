"""The dashboard widget and the Kiro page, in Chromium."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.e2e.company import CLOSE_THE_TASK, FINISH, Company
from tests.e2e.server import poll
from tests.rig import ROOT

pytestmark = pytest.mark.e2e

PLUGIN = "plugins/paperclip-kiro"
MARKUP = "<img src=x onerror=alert(1)> & co"


@pytest.fixture(autouse=True)
def _forget_the_balance(server):
    """The plugin keeps it for a minute."""
    server.post(f"{PLUGIN}/disable")
    server.post(f"{PLUGIN}/enable")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_the_widget_shows_the_plan_and_what_is_stopping_runs(company, server, page):
    agent = company.hire({"monthlyCreditLimit": 2}, name="`Ada`")
    agent.kiro.script(CLOSE_THE_TASK, {"say": "Done."}, {"credits": 3})
    agent.assign()
    agent.succeeded(1)
    server.script(loggedIn=False)
    widget = region(page, "Kiro credits")

    page.goto(f"{company.url}/dashboard")
    expect(widget.get_by_role("alert").filter(has_text="kiro-cli login")).to_be_visible()

    server.script(account={"limit": 1000, "used": 1000})
    page.reload()
    for text in ("1,000 of 1,000 credits used", "Resets on", "credits are spent", "`Ada`: ", "monthlyCreditLimit"):
        expect(widget).to_contain_text(text)
    expect(widget).not_to_contain_text("kiro-cli login")


def test_the_page_names_one_companys_spending_and_links_its_runs(company, server, page, tmp_path):
    server.script(account={"limit": 1000, "used": 250})
    project = server.post(f"{company.path}/projects", name=MARKUP)
    agent = company.hire({"monthlyCreditLimit": 40, "model": "claude-opus-5"}, name="Ada")
    agent.kiro.script(CLOSE_THE_TASK, {"say": "Done."}, {"credits": 7.5})
    task = {"title": MARKUP, "status": "todo", "assigneeAgentId": agent.id, "projectId": project["id"]}
    server.post(f"{company.path}/issues", **task)
    run = agent.succeeded(1)
    rival = Company(server, "Rival", tmp_path)

    page.goto(f"{company.url}/dashboard")
    page.get_by_role("link", name="Kiro", exact=True).click()

    expect(region(page, "Plan")).to_contain_text("250 of 1,000 credits used")
    expect(region(page, "Credits by day").get_by_role("img", name=": 7.5 credits")).to_be_visible()
    expect(region(page, "Credits by day")).to_contain_text("Busiest day: 7.5")
    expect(region(page, "Credits by agent")).to_contain_text("Ada7.5 of 40")
    expect(region(page, "Credits by project")).to_contain_text(f"{MARKUP}7.5")
    expect(region(page, "Credits by model")).to_contain_text("claude-opus-57.5")
    expect(region(page, "Recent runs")).to_contain_text(f"{MARKUP}succeeded7.5")
    expect(page.get_by_role("main")).not_to_contain_text(agent.id)
    for scheme in ("light", "dark"):
        page.evaluate("isDark => document.documentElement.classList.toggle('dark', isDark)", scheme == "dark")
        page.screenshot(path=ROOT / "build" / f"kiro-page-{scheme}.png")
    region(page, "Recent runs").get_by_role("link").first.click()
    page.wait_for_url(f"**/runs/{run['id']}")

    page.goto(f"{rival.url}/kiro")
    expect(region(page, "Recent runs")).to_contain_text("No Kiro agent of this company has run yet.")
    expect(region(page, "Stopped tasks")).to_contain_text("No task is stopped.")
    expect(page.get_by_role("main")).not_to_contain_text("Ada")


def test_the_button_wakes_a_stopped_task_once_its_cause_is_gone(company, page):
    agent = company.hire({"monthlyCreditLimit": 0.1})
    agent.assign()
    agent.succeeded(1)
    task = agent.assign()
    assert agent.finished(2)["errorCode"] == "kiro_credit_limit"
    stopped = region(page, "Stopped tasks")

    page.goto(f"{company.url}/kiro")
    expect(stopped).to_contain_text(task["title"])
    stopped.get_by_role("button", name="Wake 1 task").click()
    expect(stopped).to_contain_text("Not woken: ")

    company.server.call("PATCH", agent.path, {"adapterConfig": {"monthlyCreditLimit": 10}})
    agent.kiro.script(*FINISH)
    stopped.get_by_role("button", name="Wake 1 task").click()

    expect(stopped).to_contain_text("Woke 1 task.")
    poll(lambda: agent.status_of(task) == "done")
    agent.succeeded(len(agent.runs()))


def test_the_page_says_that_it_is_loading_or_has_failed_and_tries_again(company, page):
    held = []
    page.route("**/actions/ask", lambda route: held.append(route))
    page.goto(f"{company.url}/kiro")
    expect(page.get_by_role("main")).to_contain_text("Loading…")

    poll(lambda: page.wait_for_timeout(50) or held)
    held[0].fulfill(status=502, json={"code": "WORKER_UNAVAILABLE", "message": "The worker is down."})
    expect(page.get_by_role("alert")).to_contain_text("This could not be loaded. The worker is down.")

    page.unroute("**/actions/ask")
    page.get_by_role("button", name="Try again").click()
    expect(region(page, "Credits by day")).to_contain_text("No credits have been used this month.")


def test_agents_with_a_key_of_their_own_get_the_plan_that_their_last_run_saw(company, server, page):
    server.script(loggedIn=False)
    agent = company.hire({"env": {"KIRO_API_KEY": "ksk_0123456789abcdef"}})
    agent.kiro.script(*FINISH, account={"limit": 2000, "used": 500})
    agent.assign()
    agent.succeeded(1)

    page.goto(f"{company.url}/dashboard")

    expect(region(page, "Kiro credits")).to_contain_text("500.25 of 2,000 credits used")
    expect(region(page, "Kiro credits").get_by_role("alert")).to_have_count(0)


def test_an_agent_is_not_given_the_figures(company, server):
    key = server.post(f"{company.hire().path}/keys", name="own")["token"]

    refused = httpx.post(
        f"{server.url}/api/{PLUGIN}/actions/ask",
        json={"companyId": company.id, "params": {"question": "page"}},
        headers={"Authorization": f"Bearer {key}"},
        trust_env=False,
    )

    assert "for a company's board" in refused.text
