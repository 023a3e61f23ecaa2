import os

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "TEST_ALL" not in os.environ:
        pytest.skip("it is slow; ./dev test --all runs it")
