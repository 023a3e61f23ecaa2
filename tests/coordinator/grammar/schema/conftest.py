"""The fixture through which these tests compile schemas."""

import pytest

from tools.schema_probe import SchemaProbe


@pytest.fixture(scope="module")
def probe():
    running = SchemaProbe()
    yield running
    running.close()
