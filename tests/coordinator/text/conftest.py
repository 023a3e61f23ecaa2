"""The fixture through which these tests call the text library."""

import pytest

from tools.text_probe import Probe


@pytest.fixture
def probe():
    running = Probe()
    yield running
    running.close()
