"""A proxy that the commands cannot use. Both addresses are the test's own."""

import socket

import pytest

from tests.paperclip.worker_process import WorkerProcess


@pytest.mark.parametrize("scheme", ["socks5", "socks4"])
def test_a_socks_proxy_gets_a_clear_error(rig, monkeypatch, scheme):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://ada:hunter2@127.0.0.1:{not_listening.getsockname()[1]}")

        refused = rig.cli("install", "--url", "http://paperclip.invalid")

    assert refused.returncode == 1
    assert "ALL_PROXY" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert "hunter2" not in refused.stderr


def test_a_runs_token_goes_to_the_server_and_not_to_a_proxy(rig, sink, monkeypatch):
    monkeypatch.setenv("http_proxy", sink.url)
    with WorkerProcess(rig) as worker:
        worker.run(agent={"id": "ada", "companyId": "acme"})
    # A request to a proxy would have the whole URL here.
    assert [request["path"] for request in sink.requests] == ["/api/companies/acme/cost-events"]
