"""A pytest plugin under which Python reaches nothing but the server of SERVER_ADDRESS.

Any other look-up or connection is stopped before it is made. It also fails the run, since a framework may
swallow the error.
"""

import os
import sys

import pytest

HOST, PORT = os.environ["SERVER_ADDRESS"].split(":")
STOPPED = []


def _is_allowed(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        return arguments[1] == (HOST, int(PORT))
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        return arguments[0] in (HOST, HOST.encode())
    return True


def _audit(event, arguments):
    if not _is_allowed(event, arguments):
        STOPPED.append(f"{event}{arguments}")
        raise PermissionError(f"only the server may be reached, but there was {STOPPED[-1]}")


sys.addaudithook(_audit)


def pytest_sessionfinish(session):
    if STOPPED:
        print("\nattempts to reach something else:", *STOPPED, sep="\n")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
