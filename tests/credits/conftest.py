import pytest


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A state folder, for tests that start no Kiro."""
    monkeypatch.setenv("PAPERCLIP_KIRO_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"
