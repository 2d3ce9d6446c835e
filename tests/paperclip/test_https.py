"""A server that `PAPERCLIP_LOCAL_API_URL` names with https."""

import ssl

import pytest
import trustme

from tests.paperclip.worker_process import WorkerProcess
from tests.rig import RUN_TOKEN


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def test_an_unknown_certificate_gets_no_token_until_the_printed_remedy_is_applied(
    rig, sink, authority, monkeypatch, tmp_path, capfd
):
    with WorkerProcess(rig) as worker:
        assert worker.run(run_id="run-1")["exitCode"] == 0
    assert sink.requests == []
    assert "SSL_CERT_FILE" in capfd.readouterr().err

    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with WorkerProcess(rig) as worker:
        worker.run(run_id="run-2")
    [request] = sink.requests
    assert (request["body"]["heartbeatRunId"], request["headers"]["Authorization"]) == ("run-2", f"Bearer {RUN_TOKEN}")


def test_a_command_reaches_it_once_the_printed_remedy_is_applied(rig, sink, authority, monkeypatch, tmp_path):
    sink.answer(200, [])
    assert "SSL_CERT_FILE" in rig.cli("resume", "--url", sink.url).stderr

    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert rig.cli("resume", "--url", sink.url).returncode == 0
    assert sink.requests
