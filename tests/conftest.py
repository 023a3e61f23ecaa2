"""What holds for every Python test: which ones run, and how their cost is recorded."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "web")

SANITIZED = [Path(__file__).parent / folder for folder in ("e2e/api", "faults", "fuzz")]
CPU_AT_START = pytest.StashKey[float]()


@pytest.hookimpl(tryfirst=True)  # so that -m sees the mark that this adds
def pytest_collection_modifyitems(config, items):
    for item in items:
        if any(map(item.path.is_relative_to, SANITIZED)) and not item.get_closest_marker("unsanitized"):
            item.add_marker("sanitized")
    if "TEST_ALL" in os.environ:
        return
    # They are left out rather than skipped, so that a skip always means that something is missing.
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_report_header():
    return None if "TEST_ALL" in os.environ else "slow tests are left out; TEST_ALL=1 adds them"


def cpu_seconds() -> float:
    """Of this process and its children. A child counts once it has ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.stash[CPU_AT_START] = cpu_seconds()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    try:
        return (yield)
    finally:
        item.user_properties.append(("cpu_seconds", round(cpu_seconds() - item.stash[CPU_AT_START], 2)))
