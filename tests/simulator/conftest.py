import pytest

from tests.simulator.driver import Simulator


@pytest.fixture
def sim(tmp_path):
    simulator = Simulator(tmp_path)
    yield simulator
    for process in simulator.processes:
        with process:
            process.kill()
