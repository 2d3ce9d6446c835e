import pytest

from tests.conversations.client import require_bubblewrap, sandboxed_processes


@pytest.fixture
def fenced(rig):
    """The rig with a fence that lets the simulator reach its scenario and its journal."""
    require_bubblewrap()
    rig.scratch = rig.folder / "scratch"
    rig.scratch.mkdir()
    rig.simulator_paths = [str(rig.scenario), {"path": str(rig.simulator_state), "access": "rw"}]
    rig.config |= {
        "filesystemScope": "workspace",
        "filesystemExtraPaths": rig.simulator_paths,
        "env": {"PAPERCLIP_RUN_SCRATCH_DIR": str(rig.scratch)},
    }
    # The pids in the journal are those of the sandbox's namespace, and mean nothing out here.
    rig.survivors = lambda: sandboxed_processes(rig)
    return rig
