import pytest

from tools.text_probe import Probe


@pytest.fixture
def probe():
    running = Probe()
    yield running
    running.close()
