"""The fixture through which these tests call the reply library."""

import contextlib

import pytest

from tools.replies import Replies


@pytest.fixture
def replies():
    with contextlib.closing(Replies()) as running:
        yield running
