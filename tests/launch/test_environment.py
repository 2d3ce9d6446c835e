import ipaddress
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperclip_kiro.launch.endpoint import ENDPOINT_VARIABLES, agent_endpoint
from tests.rig import RUN_TOKEN, SIMULATOR


def environment(rig, config=None, **fields):
    run = rig.run(config, **fields).ok()
    return rig.launches("acp")[-1]["env"], run


def test_the_server_then_the_agent_then_the_run(rig, monkeypatch):
    for name in ("LANG", "HTTPS_PROXY", "KIRO_LOG_LEVEL", "SSH_AUTH_SOCK", "GH_TOKEN"):
        monkeypatch.setenv(name, "server")
    monkeypatch.setenv("NO_PROXY", "corp.example")
    agent_env = {
        "LANG": {"type": "plain", "value": "agent"},
        "RETRIES": 3,
        "PAPERCLIP_RUN_SCRATCH_DIR": "/scratch",
        **dict.fromkeys(["PAPERCLIP_API_KEY", "PAPERCLIP_RUN_ID", "PAPERCLIP_APPROVAL_ID"], "forged"),
    }
    wake = {"issueId": "issue-1", "wakeReason": "issue_assigned", "commentId": "c-1", "issueIds": ["a", "b"]}

    env, _ = environment(rig, {"env": agent_env}, runId="run-1", authToken=RUN_TOKEN, context=wake)

    expected = {
        "LANG": "agent",
        "RETRIES": "3",
        "HTTPS_PROXY": "server",
        "KIRO_LOG_LEVEL": "server",
        "SSH_AUTH_SOCK": None,
        "GH_TOKEN": None,
        "PAPERCLIP_RUN_SCRATCH_DIR": "/scratch",
        "PAPERCLIP_API_KEY": RUN_TOKEN,
        "PAPERCLIP_RUN_ID": "run-1",
        "PAPERCLIP_APPROVAL_ID": None,
        "PAPERCLIP_AGENT_ID": "agent-1",
        "PAPERCLIP_TASK_ID": "issue-1",
        "PAPERCLIP_WAKE_REASON": "issue_assigned",
        "PAPERCLIP_WAKE_COMMENT_ID": "c-1",
        "PAPERCLIP_LINKED_ISSUE_IDS": "a,b",
    }
    assert {name: env.get(name) for name in expected} == expected
    assert env["NO_PROXY"] == env["no_proxy"]
    assert {"corp.example", "localhost", "127.0.0.1", "::1"} <= set(env["NO_PROXY"].split(","))


@pytest.mark.parametrize(
    ("server", "agent", "url", "warns"),
    [
        ({}, {}, "http://127.0.0.1:4000", False),
        ({"PAPERCLIP_LISTEN_HOST": "0.0.0.0"}, {}, "http://127.0.0.1:4000", False),
        ({"PAPERCLIP_LISTEN_HOST": "192.0.2.7"}, {}, "http://192.0.2.7:4000", False),
        ({"PAPERCLIP_LISTEN_HOST": "::1"}, {}, "http://[::1]:4000", False),
        ({"PAPERCLIP_LOCAL_API_URL": "http://api.example:81/"}, {}, "http://api.example:81", False),
        ({}, {"PAPERCLIP_LOCAL_API_URL": "http://localhost:5000"}, "http://localhost:5000", False),
        ({}, {"PAPERCLIP_LOCAL_API_URL": "http://127.example.com"}, "http://127.0.0.1:4000", True),
        ({}, {"PAPERCLIP_API_URL": "http://127.0.0.1@elsewhere.example"}, "http://127.0.0.1:4000", True),
        ({}, {"PAPERCLIP_LISTEN_HOST": "192.0.2.7"}, "http://127.0.0.1:4000", True),
    ],
)
def test_where_the_agent_reaches_paperclip(rig, monkeypatch, server, agent, url, warns):
    for name, value in (
        {"PAPERCLIP_API_URL": "https://public.example", "PAPERCLIP_LISTEN_PORT": "4000"} | server
    ).items():
        monkeypatch.setenv(name, value)
    servers = [
        {"name": "Own", "url": "https://public.example/api/mcp?x=1", "token": "t"},
        {"name": "Other", "url": "https://public.example.org/mcp", "token": "t"},
    ]

    env, run = environment(rig, {"env": agent}, runtimeMcp=servers)

    assert {name: env[name] for name in ENDPOINT_VARIABLES if name in env} == {
        "PAPERCLIP_API_URL": url,
        "PAPERCLIP_RUNTIME_API_URL": url,
    }
    assert [s["url"] for s in rig.prompts[0]["mcpServers"].values()] == [f"{url}/api/mcp?x=1", servers[1]["url"]]
    assert bool(run.warnings) == warns


PIECES = ["http://", "https://", "127.0.0.1", "localhost", "::1", "127.", "evil.example", "0.0.0.0", *"[]@:/\\#%. 80"]
addresses = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=20)


@given(st.dictionaries(st.sampled_from([*ENDPOINT_VARIABLES, "HOST", "PORT"]), addresses))
def test_no_agent_setting_moves_the_endpoint_off_loopback(agent_env):
    url = str(agent_endpoint({"PAPERCLIP_API_URL": "https://public.example"}, agent_env, lambda _: None))
    host = urlsplit(url).hostname
    assert host == "localhost" or ipaddress.ip_address(host).is_loopback
    assert not set("@\\#% ") & set(url)


def test_which_kiro_home_wins(rig, monkeypatch):
    def home_used(config):
        rig.run(config).ok()
        return rig.prompts[-1]["profilePath"].partition("/agents/")[0]

    assert home_used({}) == str(rig.kiro_home)
    monkeypatch.setenv("KIRO_HOME", str(rig.folder / "servers"))
    assert home_used({}) == str(rig.folder / "servers")
    assert home_used({"env": {"KIRO_HOME": "~/envs"}}) == str(rig.home / "envs")
    assert home_used({"env": {"KIRO_HOME": "~/envs"}, "kiroHome": "~/own"}) == str(rig.home / "own")


@pytest.mark.parametrize(("version", "kiro_home"), [("2.30.0", "~/own"), ("3.1.0", "~")])
def test_v3_is_refused_where_it_would_ignore_the_kiro_home(rig, version, kiro_home):
    rig.script(version=version)
    assert rig.run({"agentEngine": "v3", "kiroHome": kiro_home}).result.error_code == "kiro_engine_unavailable"


@pytest.mark.parametrize(
    ("source", "prefer", "configured_wins"),
    [("project_primary", False, False), ("project_primary", True, True), ("agent_home", False, True)],
)
def test_which_folder_wins(rig, source, prefer, configured_wins):
    rig.run({"preferConfiguredCwd": prefer}, context={"paperclipWorkspace": {"cwd": str(rig.bundle), "source": source}})
    assert rig.launches("acp")[0]["cwd"] == str(rig.workspace if configured_wins else rig.bundle)


def test_kiro_is_found_in_the_local_bin_and_its_link_is_not_resolved(rig):
    link = rig.home / ".local" / "bin" / "kiro-cli"
    link.parent.mkdir(parents=True)
    link.symlink_to(SIMULATOR)
    run = rig.run({"command": " ", "env": {"PATH": str(rig.bundle)}}).ok()
    assert run.invocations[0]["command"] == str(link)


def test_a_command_that_cannot_be_executed_is_reported(rig):
    broken = rig.write(rig.folder / "kiro", "#!/no/such/interpreter\n")
    broken.chmod(0o700)
    assert rig.run({"command": str(broken)}).result.error_code == "kiro_not_found"


def test_a_star_in_no_proxy_stays_alone(rig):
    env, _ = environment(rig, {"env": {"NO_PROXY": "*"}})
    assert env["NO_PROXY"] == env["no_proxy"] == "*"
